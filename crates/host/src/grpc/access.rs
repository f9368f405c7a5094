//! Lets a request through only if the certificate behind it may call its method.

use countersign_data::MAX_BYTES;
use http_body_util::{BodyExt, Limited};
use tonic::{Status, body::Body};

use super::{
    Request,
    message::Framed,
    methods::{Method, Who},
};
use crate::{Problem, tls::Identity};

/// One payload, and room for the other fields.
const MAX_CLIENT_BYTES: usize = MAX_BYTES + (64 << 10);

pub(super) async fn admit(identity: &Identity, method: &Method, request: Request) -> Result<Request, Status> {
    match identity {
        Identity::Service(service) if method.callers.contains(&Who::Peer(*service)) => Ok(request),
        Identity::Client(caller) if method.callers.contains(&Who::Client) => {
            let (head, body) = request.into_parts();
            let body = Limited::new(body, MAX_CLIENT_BYTES).map_err(|error| match error.downcast::<Status>() {
                Ok(status) => *status,
                Err(_) => {
                    Problem::too_large(format!("the request is over the limit of {MAX_CLIENT_BYTES} bytes")).into()
                }
            });
            let message = Framed::read(Body::new(body)).await?.made_by(caller)?;
            Ok(Request::from_parts(head, message.into_body()))
        }
        _ => {
            tracing::warn!(%identity, method = method.name, "refused a call");
            let message = format!("the certificate of {identity} may not call {}", method.name);
            Err(Problem::forbidden("method_not_allowed", message).into())
        }
    }
}
