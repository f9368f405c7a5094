//! Turns every failure into an RFC 9457 problem document.

use axum::response::{IntoResponse, Response};
use countersign_data::json;
use countersign_host::Problem;
use countersign_proto as proto;
use countersign_store::StoreError;
use http::{HeaderValue, StatusCode, header};
use prost::Message;
use tonic::{Code, Status};

use crate::wire;

pub(crate) const PROBLEM_JSON: &str = "application/problem+json";

pub(crate) type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) struct ApiError {
    status: StatusCode,
    code: String,
    detail: String,
    problems: Vec<wire::FlowProblem>,
}

impl ApiError {
    /// For failures of HTTP itself. The others are a [`Problem`].
    pub fn new(status: StatusCode, code: &str, detail: String) -> Self {
        Self { status, code: code.to_owned(), detail, problems: Vec::new() }
    }

    /// A refusal to publish, whose details hold the flow's problems.
    pub fn with_flow_problems(status: Status) -> Self {
        let details = proto::SaveFlowResponse::decode(status.details()).unwrap_or_default();
        Self { problems: wire::SavedFlow::from(details).problems, ..status.into() }
    }
}

impl From<Problem> for ApiError {
    fn from(problem: Problem) -> Self {
        let status = match problem.class {
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Aborted => StatusCode::CONFLICT,
            Code::OutOfRange => StatusCode::PAYLOAD_TOO_LARGE,
            Code::FailedPrecondition => StatusCode::UNPROCESSABLE_ENTITY,
            Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, &problem.code, problem.message)
    }
}

impl From<Status> for ApiError {
    fn from(status: Status) -> Self {
        Problem::from(status).into()
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Problem::from(error).into()
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self { status, code, detail, problems } = self;
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        let document =
            wire::Problem { r#type: "about:blank".to_owned(), title, status: status.as_u16(), detail, code, problems };
        let mut response = (status, [(header::CONTENT_TYPE, PROBLEM_JSON)], json::to_vec(&document)).into_response();
        let (name, value) = match status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}
