//! [`Journal`] in memory, for flow tests and the simulator. The store's test suite holds it to what SQL does.

use std::collections::{BTreeMap, btree_map::Entry};

use async_trait::async_trait;
use countersign_data::Timestamp;
use parking_lot::Mutex;

use super::{JUDGING_MS, Journal, RequestFilter, RunFilter, SHARDS, rows::*};
use crate::Result;

/// Whoever asked for the shards last holds them all.
#[derive(Default)]
pub struct Memory(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    epoch: i64,
    journal: BTreeMap<String, Vec<StoredSegment>>,
    runs: BTreeMap<String, (usize, RunRow)>,
    requests: BTreeMap<(String, RequestKind, i64), RequestRow>,
    inbox: Vec<Posted>,
    keys: BTreeMap<String, (String, String)>,
    calls: Vec<ClientCall>,
}

struct Posted {
    message: Message,
    shard: usize,
    at: Timestamp,
    reply: Option<Vec<u8>>,
}

impl Tables {
    fn append(&mut self, append: &Append) -> Appended {
        if append.lease.epoch != self.epoch {
            return Appended::Fenced;
        }
        let segments = self.journal.get(&append.run_id).map_or(&[][..], Vec::as_slice);
        if let Some(new) = &append.segment
            && let Some(old) = segments.iter().rev().take_while(|old| old.last_seq >= new.last_seq).last()
        {
            return if old.head == new.head { Appended::Done } else { Appended::Fenced };
        }
        if let Some(key) = &append.key {
            let Entry::Vacant(free) = self.keys.entry(key.key.clone()) else { return Appended::Duplicate };
            free.insert((key.input_digest.clone(), append.run_id.clone()));
        }
        self.journal.entry(append.run_id.clone()).or_default().extend(append.segment.clone());
        self.runs.extend(append.row.clone().map(|row| (row.id.clone(), (append.lease.shard, row))));
        self.requests.extend(append.opened.iter().map(|row| ((row.run_id.clone(), row.kind, row.number), row.clone())));
        for &(kind, number) in &append.closed {
            let key = |number| (append.run_id.clone(), kind, number);
            self.requests
                .extract_if(key(number.unwrap_or(0))..=key(number.unwrap_or(i64::MAX)), |_, _| true)
                .for_each(drop);
        }
        for (id, reply) in &append.replies {
            self.inbox.iter_mut().filter(|it| it.message.id == *id).for_each(|it| it.reply = Some(reply.clone()));
        }
        for call in &append.calls {
            match self.place(call) {
                Some(place) => self.calls[place] = call.clone(),
                None => self.calls.push(call.clone()),
            }
        }
        self.calls
            .retain(|it| !(it.run_id == append.run_id && it.status == JUDGING && append.unsent.contains(&it.call)));
        if append.delete {
            self.runs.remove(&append.run_id);
            self.journal.remove(&append.run_id);
            self.keys.values_mut().filter(|(_, run)| *run == append.run_id).for_each(|(digest, _)| digest.clear());
            self.calls.retain(|call| call.run_id != append.run_id);
        }
        Appended::Done
    }

    fn place(&self, call: &ClientCall) -> Option<usize> {
        self.calls.iter().position(|known| known.run_id == call.run_id && known.call == call.call)
    }

    fn unanswered(&self) -> impl Iterator<Item = &Posted> {
        self.inbox.iter().filter(|posted| posted.reply.is_none())
    }
}

#[async_trait]
impl Journal for Memory {
    async fn lease(&self, _: &str) -> Result<Vec<Lease>> {
        let mut tables = self.0.lock();
        tables.epoch += 1;
        Ok((0..SHARDS).map(|shard| Lease { shard, epoch: tables.epoch }).collect())
    }

    async fn append(&self, batch: &[Append], _: bool) -> Result<Vec<Appended>> {
        let mut tables = self.0.lock();
        Ok(batch.iter().map(|append| tables.append(append)).collect())
    }

    async fn read(&self, run_id: &str, after_seq: i64, most: i64) -> Result<Vec<StoredSegment>> {
        let tables = self.0.lock();
        let segments = tables.journal.get(run_id).map_or(&[][..], Vec::as_slice);
        let first = segments.partition_point(|segment| segment.last_seq <= after_seq);
        Ok(segments[first..].iter().take(most as usize).cloned().collect())
    }

    async fn run(&self, run_id: &str) -> Result<Option<RunRow>> {
        Ok(self.0.lock().runs.get(run_id).map(|(_, row)| row.clone()))
    }

    async fn started(&self, key: &str) -> Result<Option<(String, String)>> {
        Ok(self.0.lock().keys.get(key).cloned())
    }

    async fn due(&self, shards: ShardSet, until: Timestamp, after: &(i64, String)) -> Result<Vec<(i64, String)>> {
        let tables = self.0.lock();
        let runs = tables.runs.values().filter(|(shard, _)| shards.holds(*shard));
        let due = runs.filter_map(|(_, row)| Some((row.state.wake_at?, row.id.clone())));
        let mut due: Vec<_> = due.filter(|due| due.0 <= until.0 && due > after).collect();
        due.sort();
        Ok(due)
    }

    async fn oldest(&self, after_id: &str, before_id: &str) -> Result<Vec<RunRow>> {
        let tables = self.0.lock();
        let runs = tables.runs.values().map(|(_, row)| row);
        Ok(runs.filter(|row| after_id < &*row.id && *row.id < *before_id).cloned().collect())
    }

    async fn post(&self, message: &Message, shard: usize, now: Timestamp) -> Result<()> {
        let mut tables = self.0.lock();
        if tables.inbox.iter().all(|posted| posted.message.id != message.id) {
            tables.inbox.push(Posted { message: message.clone(), shard, at: now, reply: None });
        }
        Ok(())
    }

    async fn messages(&self, run_id: &str) -> Result<Vec<Message>> {
        Ok(self.0.lock().unanswered().map(|it| &it.message).filter(|it| it.run_id == run_id).cloned().collect())
    }

    async fn mailed(&self, shards: ShardSet) -> Result<Vec<String>> {
        let tables = self.0.lock();
        let runs = tables.unanswered().filter(|it| shards.holds(it.shard)).map(|it| it.message.run_id.clone());
        Ok(runs.collect::<std::collections::BTreeSet<_>>().into_iter().collect())
    }

    async fn reply(&self, message_id: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.0.lock().inbox.iter().find(|it| it.message.id == message_id).and_then(|it| it.reply.clone()))
    }

    async fn client_history(&self, call: &ClientCall, since: Timestamp) -> Result<Vec<ClientCall>> {
        let mut tables = self.0.lock();
        let ours = tables.place(call).unwrap_or_else(|| {
            tables.calls.push(ClientCall { status: JUDGING.to_owned(), ..call.clone() });
            tables.calls.len() - 1
        });
        tables.calls[ours].time = call.time;
        let others = tables.calls.iter().enumerate().filter(|(place, it)| {
            let counts = it.status != JUDGING || (*place < ours && it.time > call.time - JUDGING_MS);
            counts && it.client == call.client && it.time >= since.0 && it.run_id != call.run_id
        });
        let mut others: Vec<_> = others.map(|(_, call)| call.clone()).collect();
        others.sort_by_key(|call| call.time);
        Ok(others)
    }

    async fn sweep(&self, replies: Timestamp, calls: Timestamp) -> Result<()> {
        let mut tables = self.0.lock();
        tables.inbox.retain(|posted| posted.reply.is_none() || posted.at >= replies);
        tables.calls.retain(|call| call.time >= calls.0);
        Ok(())
    }

    async fn list_runs(&self, filter: &RunFilter<'_>, most: i64) -> Result<Vec<RunRow>> {
        let tables = self.0.lock();
        let runs = tables.runs.values().rev().map(|(_, row)| row).filter(|row| {
            let tests = [(filter.flow_id, &row.flow_id), (filter.status, &row.state.status), (filter.sub, &row.sub)];
            let within = *row.id >= *filter.from_id && (filter.before_id.is_empty() || *row.id < *filter.before_id);
            within
                && (row.by_agent || !filter.only_by_agents)
                && row.tenant == filter.tenant
                && tests.iter().all(|(wanted, is)| wanted.is_empty() || wanted == is)
        });
        Ok(runs.take(most as usize).cloned().collect())
    }

    async fn list_requests(&self, filter: &RequestFilter<'_>, most: i64) -> Result<Vec<RequestRow>> {
        let tables = self.0.lock();
        let requests = tables.requests.values().filter(|row| {
            let of_run = filter.run_id.is_empty() || row.run_id == filter.run_id;
            of_run
                && row.tenant == filter.tenant
                && row.kind == filter.kind
                && (&*row.run_id, row.number) > filter.after
        });
        Ok(requests.take(most as usize).cloned().collect())
    }
}
