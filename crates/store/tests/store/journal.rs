use countersign_data::{Digest, Timestamp};
use countersign_store::{Store, Tables, executor::*};

macro_rules! on_every_store {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::*;

            #[tokio::test]
            async fn memory() {
                $test(&Memory::default()).await;
            }

            #[tokio::test]
            async fn postgres() {
                $test(&Runs::new(Store::postgres(&crate::new_database().await, Tables::Executor).await.unwrap())).await;
            }

            #[tokio::test]
            async fn sqlite() {
                let folder = tempfile::tempdir().unwrap();
                $test(&Runs::new(Store::embedded(folder.path()).await.unwrap())).await;
            }
        }
    )*};
}

on_every_store!(
    a_large_group_reads_back_in_order,
    a_stale_owner_changes_nothing,
    a_repeated_commit_is_written_once,
    of_two_starts_with_one_key_the_second_leaves_no_trace,
    a_command_waits_until_its_reply_is_committed,
    due_runs_are_those_of_the_given_shards_in_order_of_time,
    a_deleted_run_leaves_only_its_key,
    lists_filter_and_page_within_a_tenant,
    a_clients_second_call_sees_the_first_while_it_is_still_judged,
);

pub async fn lease(journal: &dyn Journal, shard: usize) -> Lease {
    let leases = match journal.shared() {
        Some(leases) => leases.renew(crate::postgres::claim("one")).await.unwrap().leases,
        None => journal.lease("one").await.unwrap(),
    };
    leases.into_iter().find(|lease| lease.shard == shard).unwrap()
}

pub fn append(run: &str, lease: Lease, last_seq: i64) -> Append {
    let headers = format!("{run} {last_seq}\n").into_bytes();
    let segment = StoredSegment { last_seq, head: Digest::of(&[&headers]), headers, payloads: vec![0, 255, b'\n'] };
    let state = RunState { status: "running".into(), ..RunState::default() };
    let row = RunRow { id: run.into(), tenant: "t".into(), flow_id: "f".into(), state, ..RunRow::default() };
    Append { run_id: run.into(), lease, segment: Some(segment), row: Some(row), ..Append::default() }
}

pub async fn commit(journal: &dyn Journal, batch: &[Append]) -> Vec<Appended> {
    journal.append(batch, false).await.unwrap()
}

async fn a_large_group_reads_back_in_order(journal: &dyn Journal) {
    let lease = lease(journal, 63).await;
    for seq in [3, 4, 9] {
        let batch: Vec<_> = (0..70).map(|run| append(&format!("r{run}"), lease, seq)).collect();
        assert_eq!(commit(journal, &batch).await, [Appended::Done; 70]);
    }
    let expected = [4, 9].map(|seq| append("r69", lease, seq).segment.unwrap());
    assert_eq!(journal.read("r69", 3, 10).await.unwrap(), expected);
    assert_eq!(journal.read("r69", 5, 1).await.unwrap(), expected[1..]);
    assert_eq!(journal.run("r69").await.unwrap(), append("r69", lease, 9).row);
}

async fn a_stale_owner_changes_nothing(journal: &dyn Journal) {
    let new = lease(journal, 1).await;
    let old = Lease { epoch: new.epoch - 1, ..new };
    assert_eq!(commit(journal, &[append("a", old, 1), append("b", new, 1)]).await, [Appended::Fenced, Appended::Done]);
    assert!(journal.read("a", 0, 1).await.unwrap().is_empty() && journal.run("a").await.unwrap().is_none());
}

async fn a_repeated_commit_is_written_once(journal: &dyn Journal) {
    let lease = lease(journal, 1).await;
    let key = Some(StartKey { key: "k".into(), input_digest: "d".into() });
    let batch = [Append { key, ..append("a", lease, 1) }, append("b", lease, 1)];
    commit(journal, &batch[..1]).await;
    assert_eq!(journal.append(&batch, true).await.unwrap(), [Appended::Done; 2]);
    for run in ["a", "b"] {
        assert_eq!(journal.read(run, 0, 10).await.unwrap().len(), 1);
    }
}

async fn of_two_starts_with_one_key_the_second_leaves_no_trace(journal: &dyn Journal) {
    let lease = lease(journal, 1).await;
    let start = |run: &str| Append {
        key: Some(StartKey { key: "k".into(), input_digest: run.into() }),
        ..append(run, lease, 1)
    };
    assert_eq!(commit(journal, &[start("a"), start("b")]).await, [Appended::Done, Appended::Duplicate]);
    assert_eq!(commit(journal, &[start("c")]).await, [Appended::Duplicate]);
    assert_eq!(journal.started("k").await.unwrap(), Some(("a".into(), "a".into())));
    assert!(journal.run("b").await.unwrap().is_none() && journal.read("b", 0, 1).await.unwrap().is_empty());
}

async fn a_command_waits_until_its_reply_is_committed(journal: &dyn Journal) {
    let lease = lease(journal, 63).await;
    let message = |id: &str| Message { id: id.into(), run_id: "a".into(), command: id.into() };
    for id in ["z", "y", "z"] {
        journal.post(&message(id), 63, Timestamp(5)).await.unwrap();
    }
    assert_eq!(journal.messages("a").await.unwrap(), [message("z"), message("y")]);
    assert_eq!(journal.mailed(ShardSet(1 << 63)).await.unwrap(), ["a"]);
    assert!(
        journal.mailed(ShardSet(u64::MAX >> 1)).await.unwrap().is_empty()
            && journal.reply("z").await.unwrap().is_none()
    );
    commit(journal, &[Append { replies: vec![("z".into(), b"ok".into())], ..append("a", lease, 1) }]).await;
    assert_eq!(journal.reply("z").await.unwrap(), Some(b"ok".into()));
    journal.sweep(Timestamp(6), Timestamp(0)).await.unwrap();
    assert_eq!((journal.reply("z").await.unwrap(), journal.messages("a").await.unwrap()), (None, vec![message("y")]));
}

async fn due_runs_are_those_of_the_given_shards_in_order_of_time(journal: &dyn Journal) {
    let lease = lease(journal, 0).await;
    let runs = [("a", 0, Some(20)), ("b", 0, Some(0)), ("c", 0, Some(99)), ("d", 0, None), ("e", 1, Some(0))];
    let batch = runs.map(|(run, shard, wake_at)| {
        let mut append = append(run, Lease { shard, ..lease }, 1);
        append.row.as_mut().unwrap().state.wake_at = wake_at;
        append
    });
    commit(journal, &batch).await;
    let due = journal.due(ShardSet(1), Timestamp(50), &(i64::MIN, String::new())).await.unwrap();
    assert_eq!(due, [(0, "b".to_owned()), (20, "a".to_owned())]);
    assert_eq!(journal.due(ShardSet(1), Timestamp(50), &due[0]).await.unwrap(), due[1..]);
}

async fn lists_filter_and_page_within_a_tenant(journal: &dyn Journal) {
    let (lease, kind) = (lease(journal, 0).await, RequestKind::Approval);
    let batch = [("a", "t", "failed"), ("b", "t", "completed"), ("c", "t", "failed"), ("d", "u", "failed")].map(
        |(run, tenant, status)| {
            let mut append = append(run, lease, 1);
            let row = append.row.as_mut().unwrap();
            (row.tenant, row.state.status) = (tenant.into(), status.into());
            let request = |number| RequestRow {
                run_id: run.into(),
                kind,
                number,
                tenant: tenant.into(),
                flow_id: "f".into(),
                body: vec![1],
            };
            Append { opened: vec![request(10), request(2)], ..append }
        },
    );
    commit(journal, &batch).await;
    let runs =
        async |filter| journal.list_runs(&filter, 2).await.unwrap().into_iter().map(|row| row.id).collect::<String>();
    let all = || RunFilter { tenant: "t", ..RunFilter::default() };
    assert_eq!(runs(all()).await, "cb");
    assert_eq!(runs(RunFilter { status: "failed", ..all() }).await, "ca");
    assert_eq!(runs(RunFilter { from_id: "b", before_id: "c", flow_id: "f", ..all() }).await, "b");
    let close = |run, number| Append { closed: vec![(kind, number)], ..append(run, lease, 2) };
    commit(journal, &[close("b", None), close("c", Some(2))]).await;
    let requests =
        journal.list_requests(&RequestFilter { tenant: "t", kind, run_id: "", after: ("a", 2) }, 10).await.unwrap();
    assert_eq!(requests.iter().map(|row| (&*row.run_id, row.number)).collect::<Vec<_>>(), [("a", 10), ("c", 10)]);
}

async fn a_clients_second_call_sees_the_first_while_it_is_still_judged(journal: &dyn Journal) {
    let lease = lease(journal, 0).await;
    let call = |run: &str, time| {
        let (client, call, tool, status) = ("me".into(), "pay".into(), "t".into(), "succeeded".into());
        ClientCall { client, run_id: run.into(), call, time, status, tool, args: b"{}".into(), result: None }
    };
    let seen = async |call: ClientCall, since| {
        let calls = journal.client_history(&call, Timestamp(since)).await.unwrap();
        calls.into_iter().map(|call| format!("{} {}", call.run_id, call.status)).collect::<Vec<_>>()
    };
    assert!(seen(call("a", 1), 0).await.is_empty());
    assert_eq!(seen(call("b", 2), 0).await, ["a judging"]);
    assert!(seen(call("a", 3), 0).await.is_empty());
    let sent = Append { calls: vec![call("a", 3)], ..append("a", lease, 1) };
    commit(journal, &[sent, Append { unsent: vec!["pay".into()], ..append("b", lease, 1) }]).await;
    assert_eq!(seen(call("c", 4), 0).await, ["a succeeded"]);
    assert!(seen(ClientCall { client: "other".into(), ..call("d", 5) }, 0).await.is_empty());
    assert!(seen(call("e", 100_000), 4).await.is_empty());
}

async fn a_deleted_run_leaves_only_its_key(journal: &dyn Journal) {
    let lease = lease(journal, 0).await;
    let key = Some(StartKey { key: "k".into(), input_digest: "d".into() });
    commit(journal, &[Append { key, ..append("a", lease, 1) }, append("b", lease, 1), append("c", lease, 1)]).await;
    commit(journal, &[Append { run_id: "a".into(), lease, delete: true, ..Append::default() }]).await;
    assert!(journal.read("a", 0, 1).await.unwrap().is_empty());
    assert_eq!(journal.started("k").await.unwrap(), Some((String::new(), "a".into())));
    assert_eq!(journal.oldest("", "c").await.unwrap(), [append("b", lease, 1).row.unwrap()]);
}
