/** The messages of the API. `openapi.ts` is generated from the broker's OpenAPI file. */

import type { components } from "./openapi.ts";

export type { operations } from "./openapi.ts";

/** Every message and enum, by its name. */
export type Schemas = components["schemas"];

export type Action = Schemas["Action"];
export type ClaimRequest = Schemas["ClaimRequest"];
export type Cursor = Schemas["Cursor"];
export type Found = Schemas["Found"];
export type GitState = Schemas["GitState"];
export type ListRequestsResponse = Schemas["ListRequestsResponse"];
export type Look = Schemas["Look"];
export type Observation = Schemas["Observation"];
export type Request = Schemas["Request"];
export type Search = Schemas["Search"];
export type State = Schemas["State"];
export type SubmitRequest = Schemas["SubmitRequest"];
export type VoteRequest = Schemas["VoteRequest"];
export type WaitRequest = Schemas["WaitRequest"];
