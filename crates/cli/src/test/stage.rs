//! What the executor asks of the other services, answered from the files under test: no store, key or socket.

use std::{convert::Infallible, future::ready, sync::Arc};

use axum::http::{Request, Response};
use countersign_data::{Digest, json};
use countersign_guardian::Policies;
use countersign_host::link::{Links, MAX_MESSAGE_BYTES};
use countersign_proto::{FlowPin, GetDocumentRequest, GetDocumentResponse, ResolveFlowRequest, ResolveFlowResponse};
use prost::Message;
use tonic::{Status, body::Body, server::Grpc};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::files::FlowFile;

/// The flow under test and then its subflows, each as its only version.
pub struct Flows(Vec<(FlowPin, Vec<u8>)>);

impl Flows {
    pub fn of(files: &[FlowFile]) -> anyhow::Result<Self> {
        let flow = |file: &FlowFile| {
            let digest = Digest::of_value(&file.document.value).to_string();
            Ok((FlowPin { flow_id: file.id()?.to_owned(), version: 1, digest }, json::to_vec(&file.document.value)))
        };
        files.iter().map(flow).collect::<anyhow::Result<_>>().map(Self)
    }

    pub fn id(&self) -> String {
        self.0[0].0.flow_id.clone()
    }

    fn resolve(&self, _: ResolveFlowRequest) -> ResolveFlowResponse {
        ResolveFlowResponse { pins: self.0.iter().map(|(pin, _)| pin.clone()).collect() }
    }

    fn document(&self, request: GetDocumentRequest) -> GetDocumentResponse {
        let found = self.0.iter().find(|(pin, _)| pin.flow_id == request.flow_id);
        GetDocumentResponse { document_json: found.map(|(_, text)| text.clone()).unwrap_or_default().into() }
    }
}

/// Links whose guardian is `policies`, and whose orchestrator holds `flows`.
pub fn links(policies: Arc<Policies>, flows: Arc<Flows>) -> Links {
    let service = service_fn(move |request: Request<Body>| {
        let (policies, flows) = (policies.clone(), flows.clone());
        async move {
            Ok::<_, Infallible>(match request.uri().path().rsplit('/').next().unwrap_or_default() {
                // On this thread, because the clock would run on while another one worked.
                "JudgeCall" => answer(request, |call| policies.judge(&call)).await,
                "ResolveFlow" => answer(request, |request| flows.resolve(request)).await,
                "GetDocument" => answer(request, |request| flows.document(request)).await,
                other => Status::unimplemented(format!("a flow test has no {other}")).into_http(),
            })
        }
    });
    let links = Links::default();
    links.guardian.bind_local(service.clone());
    links.orchestrator.bind_local(service);
    links
}

async fn answer<Asked, Said>(request: Request<Body>, say: impl Fn(Asked) -> Said) -> Response<Body>
where
    Asked: Message + Default + 'static,
    Said: Message + 'static,
{
    let say = service_fn(|asked: tonic::Request<Asked>| ready(Ok(tonic::Response::new(say(asked.into_inner())))));
    Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_MESSAGE_BYTES).unary(say, request).await
}
