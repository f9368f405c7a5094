//! Completes the OpenAPI document with what all routes share: security, path parameters and errors.

use serde_json::{Value, json};
use utoipa::OpenApi;

use crate::{error::PROBLEM_JSON, wire};

#[derive(OpenApi)]
#[openapi(
    info(title = "Countersign", description = "Runs published flows durably, with every tool call judged by policy."),
    components(schemas(wire::Problem, wire::RunStatus, wire::Time))
)]
pub(crate) struct Api;

pub(crate) fn complete(routes: utoipa::openapi::OpenApi) -> Value {
    let mut document = json!(routes);
    document["security"] = json!([{"bearer": []}]);
    document["components"]["securitySchemes"] = json!({
        "bearer": {"type": "http", "scheme": "bearer", "description": "A key's token."},
        "ticket": {"type": "apiKey", "in": "query", "name": "ticket", "description": "For one run's events."},
    });
    for (path, item) in fields(&mut document["paths"]) {
        let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parameter = |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
        let parameters: Vec<_> = names.map(parameter).collect();
        fields(item).for_each(|(_, operation)| add_errors(operation, !parameters.is_empty()));
        item["parameters"] = parameters.into();
    }
    document
}

fn add_errors(operation: &mut Value, has_id: bool) {
    let keyed = operation["security"] != json!([{}]);
    let has_body = operation.get("requestBody").is_some();
    let shared = [
        (keyed, "400", "The request cannot be read."),
        (keyed, "401", "The token is missing, unknown or revoked."),
        (keyed, "403", "The key lacks a role, or is not a person's."),
        (has_id, "404", "There is no such thing, or it is not the caller's to see."),
        (has_body, "408", "The body took too long to arrive."),
        (has_body, "413", "The body is past its limit."),
        (keyed, "429", "Past capacity. Repeat the request after `Retry-After`."),
        (keyed, "500", "A fault of the server."),
        (keyed, "503", "A service or the database did not answer. Repeat the request after `Retry-After`."),
    ];
    for (_, status, description) in shared.into_iter().filter(|(applies, ..)| *applies) {
        operation["responses"][status] = json!({"description": description});
    }
    for (status, response) in fields(&mut operation["responses"]).filter(|(status, _)| status.starts_with(['4', '5'])) {
        response["content"] = json!({PROBLEM_JSON: {"schema": {"$ref": "#/components/schemas/Problem"}}});
        if matches!(status.as_str(), "429" | "503") {
            response["headers"] = json!({"Retry-After": {"description": "Seconds.", "schema": {"type": "integer"}}});
        }
    }
}

fn fields(object: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    object.as_object_mut().into_iter().flatten()
}
