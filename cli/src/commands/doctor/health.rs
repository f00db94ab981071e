//! What a running broker says of its resources, its clock and its store.

use std::time::Duration;

use countersign_client::v1::{self, Role};
use tokio::time::timeout;

use super::Report;
use super::broker::Reader;
use crate::output::text;

/// The level of pressure that is worth a warning.
const HIGH: f64 = 0.8;
/// A large store takes a while to read.
const CHECK_WITHIN: Duration = Duration::from_mins(10);

pub async fn check(reader: &Reader, report: &mut Report) {
    let high: Vec<_> = reader.status.pressures.iter().filter(|pressure| pressure.level >= HIGH).collect();
    if reader.role == Role::Person {
        report.skip("limits", "this needs an auditor's or an admin's token");
    } else if high.is_empty() {
        report.ok("limits", "no caller is near a limit, and the disk has room");
    }
    for v1::Pressure { resource, level, detail } in high {
        let fix = match resource.as_str() {
            "disk" => "make room on the broker's disk, or shorten `retention`",
            "nats" => "raise `max_file_store` in NATS, or shorten `retention`",
            "files" => "raise the broker's hard limit on open files",
            _ => "stop that caller, or raise the limit in countersign.toml",
        };
        if *level >= 1.0 {
            report.fail("limits", format_args!("calls are being refused: {detail}"), fix);
        } else {
            report.warn("limits", detail, fix);
        }
    }

    if let Some(jump) = &reader.status.clock_jump {
        let seconds = jump.by.unwrap_or_default().seconds;
        let (span, time) =
            (humantime::format_duration(Duration::from_secs(seconds.unsigned_abs())), text::time(jump.time));
        let detail = format_args!("it was set {} by {span}, to {time}", if seconds < 0 { "back" } else { "ahead" });
        report.warn("clock", detail, "check that the clock is right now, and what set it; in a cluster, that of NATS");
    }

    if matches!(reader.role, Role::Auditor | Role::Admin) {
        match timeout(CHECK_WITHIN, reader.client.operations().check_store(v1::CheckStoreRequest {})).await {
            Ok(Ok(checked)) => match checked.into_inner() {
                v1::CheckStoreResponse { records, damaged_records: 0 } => {
                    report.ok("store", format_args!("all {records} records are whole"))
                }
                checked => report_damage(checked.damaged_records, report),
            },
            Ok(Err(status)) => {
                report.warn("store", format_args!("it was not checked: {}", status.message()), "read the broker's log")
            }
            Err(_) => report.warn("store", "it was not checked in ten minutes", "read the broker's log"),
        }
    }
}

pub fn report_damage(records: u64, report: &mut Report) {
    let fix = "`countersign audit verify` shows whether they are history, which retention erases in time. If not, restore \
               an earlier backup or, in a cluster, move this broker's data/ away";
    report.fail("store", format_args!("it has damaged records: {records}"), fix);
}
