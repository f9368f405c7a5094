//! Gathers what a run has changed since its last commit.

use std::collections::BTreeSet;

use countersign_data::{Timestamp, json};
use countersign_engine::{CallId, Event, Origin, Rollback, Run};
use countersign_evidence::{Chain, Segment};
use countersign_flow::Name;
use countersign_store::executor::{Append, Lease, RequestKind, RequestRow, RunRow, RunState, StoredSegment};

use crate::{ids::RunId, judge::client_call, telemetry::Watch, world::World};

pub(super) struct Ledger {
    id: RunId,
    lease: Lease,
    chain: Chain,
    /// The row as last handed to the writer.
    pub row: RunRow,
    result_seq: i64,
    segment: Segment,
    /// What is known outright; the rest is worked out from the run's state when it is taken.
    pub next: Append,
    requests: BTreeSet<(RequestKind, Name)>,
    calls: BTreeSet<CallId>,
    pub watch: Watch,
}

impl Ledger {
    pub fn new(id: &RunId, lease: Lease, chain: Chain, row: RunRow) -> Self {
        let (segment, next, requests, calls, watch) = Default::default();
        let result_seq = row.state.result_seq;
        Self { id: id.clone(), lease, chain, result_seq, row, segment, next, requests, calls, watch }
    }

    pub fn events(&self) -> u64 {
        self.chain.events
    }

    /// The size of the events that wait for a commit.
    pub fn bytes(&self) -> usize {
        self.segment.headers.len() + self.segment.payloads.len()
    }

    pub fn record(&mut self, world: &dyn World, time: Timestamp, event: &Event) {
        if self.segment.headers.capacity() == 0 {
            self.segment = Segment { headers: Vec::with_capacity(2048), payloads: Vec::with_capacity(4096) };
        }
        self.watch.see(&self.id.text, time, event);
        let payload = event.payload();
        self.chain.append(
            &mut self.segment,
            time,
            event,
            payload.as_ref().map(|it| (world.random().to_le_bytes(), it)),
        );
        match event {
            Event::ExecutionCompleted { .. } | Event::ExecutionFailed { .. } => {
                self.result_seq = self.chain.events.cast_signed()
            }
            Event::ExecutionRetried { .. } => self.result_seq = 0,
            Event::HumanInputRequested { approval, .. }
            | Event::HumanInputReceived { approval, .. }
            | Event::HumanInputWithdrawn { approval, .. } => {
                _ = self.requests.insert((RequestKind::Approval, approval.clone()))
            }
            Event::IncidentOpened { incident, .. } | Event::IncidentResolved { incident, .. } => {
                self.requests.insert((RequestKind::Incident, incident.clone()));
            }
            _ => {}
        }
    }

    /// Notes the calls that a decision has touched, if other runs' policies may need to know of them.
    pub fn track(&mut self, run: &mut Run) {
        let changed = run.take_changed_calls();
        if run.principal().origin == Origin::Client {
            self.calls.extend(changed);
        }
    }

    /// The next append, or `None` if nothing has changed.
    pub fn take(&mut self, run: &Run, now: Timestamp) -> Option<Append> {
        for (kind, id) in std::mem::take(&mut self.requests) {
            let body = match kind {
                RequestKind::Approval => run.pending_approval(&id).map(|view| json::to_vec(&view)),
                RequestKind::Incident => run.pending_incident(&id).map(|view| json::to_vec(&view)),
            };
            let (_, number) = RunId::parse_request(&id, kind).expect("the engine numbers its requests");
            match body {
                Some(body) => self.open(kind, number, body),
                None => self.next.closed.push((kind, Some(number))),
            }
        }
        let calls = std::mem::take(&mut self.calls);
        let calls = calls.iter().filter_map(|call| run.past_call(call));
        self.next.calls.extend(calls.map(|call| client_call(&self.id, run.principal(), call)));
        let state = RunState {
            status: run.status().name().to_owned(),
            rollback: match run.rollback() {
                None => String::new(),
                Some(Rollback::Running) if run.is_paused() => "paused".to_owned(),
                Some(Rollback::Running) => "running".to_owned(),
                Some(Rollback::Done) => "done".to_owned(),
                Some(Rollback::Partial) => "partial".to_owned(),
            },
            needs_person: run.needs_person() && !run.is_busy(),
            set_aside: false,
            result_seq: self.result_seq,
            wake_at: if run.is_busy() { Some(0) } else { run.next_timer().map(|time| time.0) },
        };
        self.take_with(state, now)
    }

    pub fn open(&mut self, kind: RequestKind, number: i64, body: Vec<u8>) {
        let RunRow { id: run_id, tenant, flow_id, .. } = self.row.clone();
        self.next.opened.push(RequestRow { run_id, kind, number, tenant, flow_id, body });
    }

    /// As [`Self::take`], for a run whose state is given and not worked out.
    pub fn take_with(&mut self, state: RunState, now: Timestamp) -> Option<Append> {
        let mut append = std::mem::take(&mut self.next);
        if state != self.row.state {
            (self.row.state, self.row.updated_at) = (state, now.0);
            append.row = Some(self.row.clone());
        }
        if self.bytes() > 0 {
            let Segment { headers, payloads } = std::mem::take(&mut self.segment);
            append.segment = Some(StoredSegment {
                last_seq: self.chain.events.cast_signed(),
                head: self.chain.head,
                headers,
                payloads,
            });
        }
        let changed =
            append.row.is_some() || append.segment.is_some() || !append.replies.is_empty() || !append.unsent.is_empty();
        changed.then(|| Append { run_id: self.row.id.clone(), lease: self.lease, ..append })
    }
}
