//! The JSON API as an OpenAPI document, made from the contract's descriptors and their comments.

use std::sync::LazyLock;

use countersign_proto::v1::Reason;
use countersign_proto::{DESCRIPTORS, Word};
use pbjson_types::field_descriptor_proto::{Label, Type};
use pbjson_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet};
use prost::Message;
use serde_json::{Map, Value, json};

/// Its bytes have no JSON form.
const GRPC_ONLY: &str = "Backup";
// Where things stand in a descriptor, which is how its comments are found.
const MESSAGES: i32 = 4;
const ENUMS: i32 = 5;
const SERVICES: i32 = 6;
const MEMBERS: i32 = 2;

pub static OPENAPI: LazyLock<String> = LazyLock::new(|| format!("{:#}\n", document()));

fn document() -> Value {
    let files = FileDescriptorSet::decode(DESCRIPTORS).unwrap_or_default().file;
    let (mut paths, mut schemas) = (Map::new(), Map::new());
    for file in files.iter().filter(|file| file.package() == "countersign.v1") {
        paths.extend(operations(file));
        schemas.extend(enums(file));
        for (message, at) in file.message_type.iter().zip(0..) {
            let property = |(field, number): (&FieldDescriptorProto, i32)| {
                (field.name().to_owned(), described(schema(message, field), file, &[MESSAGES, at, MEMBERS, number]))
            };
            let object =
                json!({ "type": "object", "properties": Map::from_iter(message.field.iter().zip(0..).map(property)) });
            schemas.insert(message.name().into(), described(object, file, &[MESSAGES, at]));
        }
    }
    let reasons = Vec::from_iter((1..).map_while(|number| Reason::try_from(number).ok()).map(Word::word));
    let error = json!({
        "code": { "type": "integer", "description": "The gRPC status code." },
        "reason": { "type": "string", "enum": reasons },
        "message": { "type": "string" },
    });
    schemas.insert(
        "Error".into(),
        json!({ "type": "object", "required": ["code", "reason", "message"], "properties": error }),
    );
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Countersign",
            "version": "v1",
            "description": "Act only on a response whose `permitted` is true.",
            "license": { "name": "Apache-2.0", "identifier": "Apache-2.0" },
        },
        "servers": [{ "url": "/" }],
        "security": [{ "token": [] }],
        "paths": paths,
        "components": { "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } }, "schemas": schemas },
    })
}

fn operations(file: &FileDescriptorProto) -> impl Iterator<Item = (String, Value)> {
    let content = |kind: &str, message: &str| json!({ kind: { "schema": reference(message) } });
    file.service.iter().zip(0..).flat_map(move |(service, at)| {
        service.method.iter().zip(0..).filter(|(method, _)| method.name() != GRPC_ONLY).map(move |(method, number)| {
            let kind = if method.server_streaming() { "application/x-ndjson" } else { "application/json" };
            let operation = json!({
                "operationId": method.name(),
                "tags": [service.name()],
                "requestBody": { "required": true, "content": content("application/json", method.input_type()) },
                "responses": {
                    "200": { "description": "The call succeeded.", "content": content(kind, method.output_type()) },
                    "default": { "description": "The call failed.", "content": content("application/json", "Error") },
                },
            });
            (
                format!("/v1/{}", method.name()),
                json!({ "post": described(operation, file, &[SERVICES, at, MEMBERS, number]) }),
            )
        })
    })
}

fn enums(file: &FileDescriptorProto) -> impl Iterator<Item = (String, Value)> {
    file.enum_type.iter().zip(0..).map(|(kind, at)| {
        let names = Vec::from_iter(kind.value.iter().map(|value| value.name()));
        let meaning = |(name, number)| Some(format!("- `{name}`: {}", comment(file, &[ENUMS, at, MEMBERS, number])?));
        let lines = comment(file, &[ENUMS, at]).into_iter().chain(names.iter().zip(0..).filter_map(meaning));
        (
            kind.name().into(),
            json!({ "type": "string", "enum": names, "description": Vec::from_iter(lines).join("\n") }),
        )
    })
}

fn schema(message: &DescriptorProto, field: &FieldDescriptorProto) -> Value {
    // The contract nests no message but the entries of maps.
    let entry = message.nested_type.iter().find(|entry| field.type_name().rsplit('.').next() == Some(entry.name()));
    if let Some(value) = entry.and_then(|entry| entry.field.last()) {
        return json!({ "type": "object", "additionalProperties": schema(message, value) });
    }
    let one = match (field.r#type(), field.type_name()) {
        (_, ".google.protobuf.Timestamp") => json!({ "type": "string", "format": "date-time" }),
        (_, ".google.protobuf.Duration") => json!({ "type": "string", "pattern": r"^-?\d+(\.\d+)?s$" }),
        (Type::Message | Type::Enum | Type::Group, name) => reference(name),
        (Type::Bool, _) => json!({ "type": "boolean" }),
        (Type::String, _) => json!({ "type": "string" }),
        (Type::Bytes, _) => json!({ "type": "string", "contentEncoding": "base64" }),
        (Type::Double | Type::Float, _) => json!({ "type": "number" }),
        (Type::Int32 | Type::Uint32 | Type::Sint32 | Type::Fixed32 | Type::Sfixed32, _) => json!({ "type": "integer" }),
        (Type::Int64 | Type::Uint64 | Type::Sint64 | Type::Fixed64 | Type::Sfixed64, _) => {
            json!({ "type": "string", "pattern": r"^-?\d+$" })
        }
    };
    if field.label() == Label::Repeated { json!({ "type": "array", "items": one }) } else { one }
}

fn reference(name: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{}", name.rsplit('.').next().unwrap_or_default()) })
}

fn described(mut value: Value, file: &FileDescriptorProto, path: &[i32]) -> Value {
    if let (Some(fields), Some(comment)) = (value.as_object_mut(), comment(file, path)) {
        fields.insert("description".into(), comment.into());
    }
    value
}

fn comment(file: &FileDescriptorProto, path: &[i32]) -> Option<String> {
    let location = file.source_code_info.as_ref()?.location.iter().find(|location| location.path == path)?;
    Some(Vec::from_iter(location.leading_comments.as_ref()?.split_whitespace()).join(" "))
}
