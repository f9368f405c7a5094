//! Where a request goes, when it is sent again, and how long it may take.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use futures::future::join_all;
use tokio::{net::TcpSocket, time::Instant};

use super::{replica::Behaviour, *};

async fn pair() -> (Replica, Replica, Links) {
    let (a, b) = (Replica::start(Security::Loopback), Replica::start(Security::Loopback));
    let links = links(&Security::Loopback, &[&a, &b]);
    warm(&links, &[&a, &b]).await;
    (a, b, links)
}

#[tokio::test]
async fn replicas_take_turns_and_one_that_is_not_ready_is_passed_over() {
    let (a, b, links) = pair().await;
    assert!(join_all((0..10).map(|_| start(&links))).await.iter().all(Result::is_ok));
    assert_eq!((a.count("StartRun"), b.count("StartRun")), (5, 5));

    a.behaviour.answers_not_ready.store(true, SeqCst);
    assert!(join_all((0..10).map(|_| start(&links))).await.iter().all(Result::is_ok));
    assert_eq!(b.count("StartRun"), 15);
    b.behaviour.answers_not_ready.store(true, SeqCst);
    assert_eq!(code(start(&links).await), "unavailable");
}

#[tokio::test]
async fn an_unhealthy_replica_is_asked_only_when_there_is_no_other() {
    let (a, b, links) = pair().await;
    a.behaviour.unhealthy.store(true, SeqCst);
    until(async || {
        let before = a.count("StartRun");
        join_all((0..4).map(|_| start(&links))).await;
        a.count("StartRun") == before
    })
    .await;
    drop(b);
    until(async || !links.executor.is_ready()).await;
    read(&links).await.unwrap();
}

#[tokio::test]
async fn a_replica_is_found_whenever_it_starts() {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (links, address) = (Links::default(), socket.local_addr().unwrap());
    links.executor.bind_remote(Service::Executor, &[address.to_string()], &Security::Loopback).unwrap();
    // Never sent, so not in doubt.
    assert_eq!(code(start(&links).await), "unavailable");
    let _replica = Replica::on(socket.listen(16).unwrap().into_std().unwrap(), Security::Loopback);
    until(async || links.executor.is_ready()).await;
    start(&links).await.unwrap();
}

#[tokio::test]
async fn of_the_requests_that_die_with_a_replica_only_reads_are_sent_again() {
    let (a, b, links) = pair().await;
    a.hold_replies(true);
    let (mut starts, mut signals, mut polls) = (Vec::new(), Vec::new(), Vec::new());
    let held = async |method| until(async || a.count(method) == 1 && b.count(method) == 1).await;
    for _ in 0..2 {
        let links = links.clone();
        starts.push(tokio::spawn(async move { start(&links).await }));
    }
    held("StartRun").await;
    for mut executor in [links.executor(), links.executor()] {
        signals.push(tokio::spawn(async move { executor.signal_run(SignalRunRequest::default()).await.map(drop) }));
    }
    held("SignalRun").await;
    for mut executor in [links.executor(), links.executor()] {
        let request = GetRunRequest { run_id: "r".to_owned(), wait_ms: 600_000, caller: None };
        polls.push(tokio::spawn(async move { executor.get_run(request).await.map(drop) }));
    }
    held("GetRun").await;
    drop(a);

    let failures = async |tasks| -> Vec<_> {
        let replies: Vec<Result<Result<(), Status>, _>> = join_all::<Vec<tokio::task::JoinHandle<_>>>(tasks).await;
        replies.into_iter().filter_map(|reply| reply.unwrap().err()).map(|status| Problem::from(status).code).collect()
    };
    assert_eq!(failures(starts).await, ["start_unconfirmed"]);
    assert_eq!(failures(signals).await, ["unavailable"]);
    assert_eq!(failures(polls).await, [""; 0]);
    assert_eq!((b.count("StartRun"), b.count("SignalRun")), (1, 1));
    let again = b.requests::<GetRunRequest>("GetRun").remove(1);
    assert!(again.run_id == "r" && (1..600_000).contains(&again.wait_ms), "{again:?}");
}

#[tokio::test]
async fn a_frozen_replica_is_dropped_and_comes_back_when_it_thaws() {
    let (a, b, links) = pair().await;
    let frozen = a.freeze();
    // One of the two goes to the frozen replica first.
    assert!(join_all([read(&links), read(&links)]).await.iter().all(Result::is_ok));
    for _ in 0..20 {
        start(&links).await.unwrap();
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    assert_eq!(b.count("StartRun"), 20);
    drop(frozen);
    until(async || start(&links).await.is_ok() && a.count("StartRun") > 0).await;
}

#[tokio::test]
async fn a_stopping_replica_finishes_its_requests_and_ends_its_streams() {
    let replica = Replica::start(Security::Loopback);
    let links = links(&Security::Loopback, &[&replica]);
    warm(&links, &[&replica]).await;
    let mut events = links.executor().watch_run(WatchRunRequest::default()).await.unwrap().into_inner();
    events.message().await.unwrap().unwrap();
    replica.hold_replies(true);
    let stopping = async {
        until(async || replica.count("StartRun") == 1).await;
        replica.stop.cancel();
        assert_eq!(code(events.message().await), "not_ready");
        assert!(!links.executor.is_ready() && !replica.has_ended());
        replica.hold_replies(false);
    };
    tokio::join!(start(&links), stopping).0.unwrap();
    until(async || replica.has_ended()).await;
}

#[tokio::test]
async fn no_start_is_lost_or_repeated_when_a_replica_stops_under_load() {
    let (a, b, links) = pair().await;
    let load = (0..16).map(|_| async {
        let mut sent = 0;
        while !a.has_ended() {
            start(&links).await.unwrap();
            sent += 1;
        }
        sent
    });
    a.stop.cancel();
    let sent: usize = join_all(load).await.into_iter().sum();
    assert_eq!(a.count("StartRun") + b.count("StartRun"), sent);
}

#[tokio::test(start_paused = true)]
async fn a_call_within_one_process_has_a_deadline_beyond_its_own_wait() {
    let (links, behaviour) = (Links::default(), Arc::<Behaviour>::default());
    behaviour.bind(&links.executor);
    behaviour.holds_replies.send_replace(true);
    let began = Instant::now();
    assert_eq!((&*code(read(&links).await), began.elapsed().as_secs()), ("unavailable", 15));
    let began = Instant::now();
    let reply = links.executor().start_run(StartRunRequest { wait_ms: 100_000, ..Default::default() }).await;
    assert_eq!((&*code(reply), began.elapsed().as_secs()), ("start_unconfirmed", 130));
    let began = Instant::now();
    let reply = links.executor().get_run(GetRunRequest { wait_ms: 100_000, ..Default::default() }).await;
    assert_eq!((&*code(reply), began.elapsed().as_secs()), ("unavailable", 115));
}

#[test]
fn plain_text_is_allowed_on_loopback_only() {
    let allowed = |address: &str| Security::Loopback.allow(address.parse().unwrap()).is_ok();
    assert_eq!(["127.0.0.1:1", "[::1]:1", "0.0.0.0:1", "[::]:1"].map(allowed), [true, true, false, false]);
}
