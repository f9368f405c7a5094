//! Who gets in, as whom, and for how long.

use std::fs;

use countersign_data::MAX_BYTES;
use countersign_host::{Caller, Kind, Role};
use countersign_proto::executor_service_client::ExecutorServiceClient;
use futures::future::join_all;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

use super::*;

/// Long enough for the files to be read again.
const RELOAD: Duration = Duration::from_millis(1200);

fn billing() -> Caller {
    let (name, scopes) = ("billing".to_owned(), vec!["pay:a&role=admin é".to_owned()]);
    Caller {
        tenant: "acme".to_owned(),
        sub: name.clone(),
        azp: name,
        kind: Kind::Agent,
        roles: vec![Role::Runner],
        scopes,
    }
}

/// An ordinary gRPC client, with the certificate in `holder` if there is one.
fn channel(certs: &Certs, replica: &Replica, holder: Option<PathBuf>) -> Channel {
    let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(fs::read(certs.path("ca.pem")).unwrap()));
    if let Some(holder) = holder {
        let read = |file| fs::read(holder.join(file)).unwrap();
        tls = tls.identity(Identity::from_pem(read("cert.pem"), read("key.pem")));
    }
    Channel::from_shared(format!("https://{}", replica.address)).unwrap().tls_config(tls).unwrap().connect_lazy()
}

fn with_client() -> (Certs, Replica, Channel) {
    let certs = Certs::new();
    certs.authority().issue(billing(), DAY).unwrap();
    let replica = Replica::start(certs.of(Service::Executor));
    let channel = channel(&certs, &replica, Some(certs.path("billing")));
    (certs, replica, channel)
}

async fn health(channel: Channel) -> Result<ServingStatus, Status> {
    Ok(HealthClient::new(channel).check(HealthCheckRequest::default()).await?.into_inner().status())
}

#[tokio::test]
async fn a_client_is_who_its_certificate_says_and_nobody_else() {
    let (_certs, replica, channel) = with_client();
    let mut executor = ExecutorServiceClient::new(channel);
    let request = StartRunRequest { flow_id: "pay".to_owned(), ..Default::default() };
    executor.start_run(request.clone()).await.unwrap();

    let person = Caller { kind: Kind::Human, roles: vec![Role::Admin], ..billing() };
    let claiming = StartRunRequest { caller: person.to_wire(), ..request.clone() };
    assert_eq!(code(executor.start_run(claiming).await), "caller_not_allowed");
    assert_eq!(code(executor.decide_approval(DecideApprovalRequest::default()).await), "method_not_allowed");
    let huge = StartRunRequest { input_json: vec![b' '; MAX_BYTES + (128 << 10)].into(), ..request.clone() };
    assert_eq!(code(executor.start_run(huge).await), "too_large");
    let arrived = replica.requests::<StartRunRequest>("StartRun");
    assert_eq!(arrived, [StartRunRequest { caller: billing().to_wire(), ..request }]);
}

#[tokio::test]
async fn a_service_may_call_only_its_own_methods() {
    let certs = Certs::new();
    let replica = Replica::start(certs.of(Service::Executor));
    for (service, expected) in [
        (Service::Gateway, [true, true, false, false]),
        (Service::Orchestrator, [true, false, false, false]),
        (Service::Guardian, [false; 4]),
        (Service::Executor, [false, false, true, true]),
    ] {
        let links = links(&certs.of(service), &[&replica]);
        until(async || links.executor.is_ready()).await;
        let replies = [
            start(&links).await,
            links.executor().decide_approval(DecideApprovalRequest::default()).await.map(drop),
            links.guardian().seal_run(SealRunRequest::default()).await.map(drop),
            links.orchestrator().resolve_flow(ResolveFlowRequest::default()).await.map(drop),
        ];
        assert_eq!(replies.each_ref().map(Result::is_ok), expected, "{service}");
        assert!(replies.into_iter().filter(Result::is_err).all(|reply| code(reply) == "method_not_allowed"));
    }
}

#[tokio::test]
async fn health_and_reflection_answer_only_a_certificate_of_our_authority() {
    let (certs, replica, ours) = with_client();
    assert_eq!(health(ours.clone()).await.unwrap(), ServingStatus::Serving);
    let list = ServerReflectionRequest {
        message_request: Some(MessageRequest::ListServices(String::new())),
        ..Default::default()
    };
    let replies = ServerReflectionClient::new(ours).server_reflection_info(futures::stream::iter([list])).await;
    let mut replies = replies.unwrap().into_inner();
    let reply = replies.message().await.unwrap().unwrap().message_response;
    let Some(MessageResponse::ListServicesResponse(list)) = reply else { panic!("{reply:?}") };
    let names: Vec<_> = list.service.into_iter().map(|service| service.name).collect();
    assert_eq!(names, ["countersign.v1.ExecutorService", "grpc.health.v1.Health"]);
    assert!(replies.message().await.unwrap().is_none());

    let other = Certs::new();
    for holder in [None, Some(other.path("gateway")), Some(certs.path("nats"))] {
        assert!(health(channel(&certs, &replica, holder.clone())).await.is_err(), "{holder:?}");
    }
}

#[tokio::test]
async fn another_service_at_the_address_gets_no_request() {
    let certs = Certs::new();
    let guardian = Replica::start(certs.of(Service::Guardian));
    assert_eq!(code(start(&links(&certs.of(Service::Gateway), &[&guardian])).await), "unavailable");
    assert_eq!(guardian.count("StartRun"), 0);
}

#[tokio::test]
async fn revoking_a_client_ends_its_open_stream_and_refuses_it_afterwards() {
    let (certs, _replica, channel) = with_client();
    let mut executor = ExecutorServiceClient::new(channel.clone());
    let mut events = executor.watch_run(WatchRunRequest::default()).await.unwrap().into_inner();
    events.message().await.unwrap().unwrap();
    let client = certs.current("billing");
    certs.authority().revoke(&[&client]).unwrap();
    tokio::time::timeout(PATIENCE, events.message()).await.unwrap().unwrap_err();
    health(channel).await.unwrap_err();
}

#[tokio::test]
async fn a_revoked_server_is_left_even_if_it_never_sees_the_list() {
    let (certs, copy) = (Certs::new(), tempfile::tempdir().unwrap());
    for file in ["ca.pem", "cert.pem", "key.pem", "crl.pem"] {
        fs::copy(certs.path("executor").join(file), copy.path().join(file)).unwrap();
    }
    let replica = Replica::start(Security::Mutual(Mutual::open(copy.path(), Service::Executor).unwrap()));
    let links = links(&certs.of(Service::Gateway), &[&replica]);
    warm(&links, &[&replica]).await;
    let mut events = links.executor().watch_run(WatchRunRequest::default()).await.unwrap().into_inner();
    events.message().await.unwrap().unwrap();
    let server = certs.current("executor");
    certs.authority().revoke(&[&server]).unwrap();
    tokio::time::timeout(PATIENCE, events.message()).await.unwrap().unwrap_err();
    assert_eq!(code(start(&links).await), "unavailable");
}

#[tokio::test]
async fn certificates_are_renewed_under_load_and_no_start_is_lost_or_repeated() {
    let certs = Certs::new();
    let replica = Replica::start(certs.of(Service::Executor));
    let links = links(&certs.of(Service::Gateway), &[&replica]);
    warm(&links, &[&replica]).await;
    let old = ["gateway", "executor"].map(|name| certs.current(name));
    let done = tokio_util::sync::CancellationToken::new();
    let load = (0..4).map(|_| async {
        let mut sent = 0;
        while !done.is_cancelled() {
            start(&links).await.unwrap();
            sent += 1;
        }
        sent
    });
    let rotate = async {
        // A stream stays on the connection that it began on, so its end shows that the old certificates are out.
        let mut events = links.executor().watch_run(WatchRunRequest::default()).await.unwrap().into_inner();
        events.message().await.unwrap().unwrap();
        old.iter().for_each(|old| certs.authority().renew(old, &[], DAY).unwrap());
        tokio::time::sleep(2 * RELOAD).await;
        certs.authority().revoke(&[&old[0], &old[1]]).unwrap();
        events.message().await.unwrap_err();
        done.cancel();
    };
    let sent: usize = tokio::join!(join_all(load), rotate).0.into_iter().sum();
    assert_eq!(replica.count("StartRun"), sent);
}

#[tokio::test]
async fn a_broken_file_refuses_a_start_and_changes_nothing_in_a_running_service() {
    let (certs, replica, _) = with_client();
    let other = Certs::new();
    let contents = |path| fs::read(path).unwrap();
    let half = |file| contents(certs.path(file))[..200].to_vec();
    for (file, broken, says) in [
        ("executor/cert.pem", half("executor/cert.pem"), "no whole certificate"),
        ("executor/crl.pem", Vec::new(), "no whole revocation list"),
        ("executor/crl.pem", contents(other.path("executor/crl.pem")), "do not vouch"),
        ("executor/ca.pem", contents(other.path("ca.pem")), "do not vouch"),
        ("executor/key.pem", contents(certs.path("gateway/key.pem")), "is not the key of"),
    ] {
        let whole = contents(certs.path(file));
        fs::write(certs.path(file), broken).unwrap();
        let refusal = Mutual::open(&certs.path("executor"), Service::Executor).err().unwrap().to_string();
        assert!(refusal.contains(says), "{refusal}");
        tokio::time::sleep(RELOAD).await;
        health(channel(&certs, &replica, Some(certs.path("billing")))).await.unwrap();
        fs::write(certs.path(file), whole).unwrap();
    }
}

#[tokio::test]
async fn files_saved_by_a_windows_editor_are_read() {
    let certs = Certs::new();
    for file in ["ca.pem", "cert.pem", "key.pem", "crl.pem"].map(|file| certs.path("guardian").join(file)) {
        fs::write(&file, format!("\u{feff}{}", fs::read_to_string(&file).unwrap().replace('\n', "\r\n"))).unwrap();
    }
    assert!(Mutual::open(&certs.path("guardian"), Service::Guardian).is_ok());
}
