//! The driver's loop: decide, commit, and only then release what was decided.

use std::{
    collections::VecDeque,
    pin::pin,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use countersign_data::{Span, Timestamp, json};
use countersign_engine::{CallId, Command, Context, Input, Order, Origin, Output, Run};
use countersign_evidence::Chain;
use countersign_store::executor::{Appended, Lease, Message, RunRow};
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use tokio::{sync::oneshot, time::Instant};

use super::{
    Quit,
    calls::{Answer, Intent},
    ledger::Ledger,
    retention,
};
use crate::{
    gates::Pass,
    ids::RunId,
    judge::Judged,
    runtime::{Runtime, Seat, Start, Started, Summary, topic},
    scheduler::HORIZON,
};

/// How long events wait for verdicts, so that one call's result and the next call's intent can share a commit.
const GATHER: Duration = Duration::from_millis(10);
/// Events of this size are committed without waiting for more.
const COMMIT_BYTES: usize = 256 << 10;
/// A run with a journal this long stays in memory for a while, so that a row of commands does not replay it each time.
const LONG_JOURNAL: u64 = 1000;
const LINGER: Span = Span::seconds(5);

pub(super) struct Driver<'a> {
    pub runtime: &'a Arc<Runtime>,
    pub id: &'a RunId,
    pub lease: Lease,
    seat: &'a Seat,
    pub run: Run,
    pub ledger: Ledger,
    out: Output,
    /// Calls that wait for a place at their tool.
    pub queued: FuturesUnordered<BoxFuture<'static, (CallId, Option<Pass>)>>,
    /// Calls are judged one at a time, so that each is judged on a history that holds those before it.
    pub to_judge: VecDeque<(CallId, Option<Pass>)>,
    pub judging: Option<BoxFuture<'static, Judged>>,
    /// The place of the call that is being judged.
    pub pass: Option<Pass>,
    /// Whether calls to judge were let go of, because the shard seemed about to be lost.
    pub set_down: bool,
    pub to_send: Vec<Intent>,
    pub in_flight: FuturesUnordered<BoxFuture<'static, Answer>>,
    /// Answers that are not durable yet. They go to the next owner if the commit is fenced.
    pub unsaved: Vec<Answer>,
    starter: Option<(oneshot::Sender<Started>, Timestamp)>,
    last_input: Timestamp,
}

impl<'a> Driver<'a> {
    pub fn new(
        runtime: &'a Arc<Runtime>,
        id: &'a RunId,
        lease: Lease,
        seat: &'a Seat,
        run: Run,
        ledger: Ledger,
    ) -> Self {
        Self {
            runtime,
            id,
            lease,
            seat,
            run,
            ledger,
            out: Output::default(),
            queued: FuturesUnordered::new(),
            to_judge: VecDeque::new(),
            judging: None,
            pass: None,
            set_down: false,
            to_send: Vec::new(),
            in_flight: FuturesUnordered::new(),
            unsaved: Vec::new(),
            starter: None,
            last_input: Timestamp::default(),
        }
    }

    pub fn begin(
        runtime: &'a Arc<Runtime>,
        id: &'a RunId,
        lease: Lease,
        seat: &'a Seat,
        start: Start,
        starter: oneshot::Sender<Started>,
    ) -> Self {
        let (Start { flows, program, principal, input, key, wait, .. }, now) = (start, runtime.world.now());
        let row = RunRow {
            id: id.text.to_string(),
            tenant: principal.tenant.clone(),
            flow_id: flows[0].flow_id.clone(),
            version: flows[0].version.into(),
            sub: principal.sub.clone(),
            by_agent: principal.origin != Origin::Flow,
            started_at: id.time().0,
            ..RunRow::default()
        };
        let ledger = Ledger::new(id, lease, Chain::new(&id.text), row);
        let mut driver = Self::new(runtime, id, lease, seat, Run::new(id.text.clone(), program), ledger);
        (driver.ledger.next.key, driver.starter) = (key, Some((starter, now + wait)));
        let traceparent = crate::telemetry::origin(&id.text, &*runtime.world);
        driver.feed(Input::Start { flows, principal, input, traceparent });
        driver
    }

    pub fn feed(&mut self, input: Input) {
        self.decide(|run, context, out| run.decide(context, input, out));
    }

    fn decide<T>(&mut self, decide: impl FnOnce(&mut Run, Context<'_>, &mut Output) -> T) -> T {
        let (runtime, tenant) = (self.runtime, &self.ledger.row.tenant);
        let properties = |tool: &str| {
            let schema = runtime.tools.get(tenant, tool).and_then(|tool| tool.definition.input_schema.as_ref());
            schema.into_iter().flat_map(|schema| schema.properties()).map(str::to_owned).collect()
        };
        let (now, expires_in) = (runtime.world.now(), runtime.config.approvals.expires_in);
        let context = Context { now, random: runtime.world.random() as u64, expires_in, properties: &properties };
        let result = decide(&mut self.run, context, &mut self.out);
        self.out.events.drain(..).for_each(|event| self.ledger.record(&*runtime.world, now, &event));
        self.ledger.track(&mut self.run);
        for order in self.out.orders.drain(..) {
            match order {
                Order::Judge(call) => self.to_judge.push_back((call, None)),
                Order::Send { call, by } => self.to_send.push(Intent { call, send_by: by, pass: None }),
            }
        }
        self.last_input = now;
        result
    }

    pub async fn run(mut self) -> Result<(), Quit> {
        loop {
            self.gather().await;
            self.commit().await?;
            // Commands come only here, when every intent has left, so none leaves after a cancel is acknowledged.
            if self.seat.mail.swap(false, Ordering::SeqCst) {
                Box::pin(self.read_inbox()).await?;
            } else if self.ledger.bytes() == 0 && !self.wait().await {
                self.tell_starter();
                return Ok(());
            }
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.runtime.stopping.is_cancelled() || self.runtime.shards.lease(self.lease.shard) != Some(self.lease)
    }

    /// Takes whatever can be had at once or nearly, so that one commit covers it all.
    async fn gather(&mut self) {
        let until = Instant::now() + GATHER;
        while self.ledger.bytes() < COMMIT_BYTES {
            if let Some(answer) = self.in_flight.next().now_or_never().flatten() {
                self.take_answer(answer);
                continue;
            }
            self.judge_next();
            if let Some(judging) = self.judging.as_mut().filter(|_| self.ledger.bytes() > 0) {
                let Ok(judged) = tokio::time::timeout_at(until, judging).await else { return };
                self.take_verdict(judged);
            } else if self.run.has_more() && !self.is_stopping() {
                tokio::task::yield_now().await;
                self.feed(Input::Continue);
            } else {
                return;
            }
            if Instant::now() >= until {
                return;
            }
        }
    }

    /// Waits for the store, and keeps calls and the judgement moving without yet taking what they bring.
    ///
    /// A call must not time out behind a slow disk, and a judgement may hold the connection that the store needs.
    async fn meanwhile<T>(&mut self, store: impl Future<Output = T>, answers: &mut Vec<Answer>) -> T {
        let (mut store, mut judged) = (pin!(store), false);
        loop {
            tokio::select! {
                biased;
                Some(answer) = self.in_flight.next(), if !self.in_flight.is_empty() => answers.push(answer),
                Some(verdict) = OptionFuture::from(self.judging.as_mut()), if !judged => {
                    (self.judging, judged) = (Some(async { verdict }.boxed()), true);
                }
                result = &mut store => return result,
            }
        }
    }

    async fn commit(&mut self) -> Result<(), Quit> {
        let mut early = Vec::new();
        if let Some(append) = self.ledger.take(&self.run, self.runtime.world.now()) {
            let result = self.meanwhile(self.runtime.writer.append(append), &mut early).await;
            match result {
                Appended::Done => self.unsaved.clear(),
                Appended::Duplicate => {
                    // A call of this run that never was may have been announced to the client's other runs.
                    self.judging = None;
                    if self.ledger.row.by_agent {
                        retention::delete(self.runtime, self.id, self.lease).await?;
                    }
                    self.starter.take().into_iter().for_each(|(starter, _)| _ = starter.send(None));
                    return Err(Quit::Later);
                }
                Appended::Fenced => {
                    self.unsaved.append(&mut early);
                    Box::pin(self.hand_over()).await;
                    return Err(Quit::Later);
                }
            }
            self.ledger.watch.tell(&self.ledger.row);
            self.runtime.world.committed(&self.id.text, self.ledger.events(), &self.run);
            self.runtime.bus.hint(&topic(&self.id.text));
        }
        let settled = self.run.status().has_ended() || self.ledger.row.state.needs_person;
        if self.starter.as_ref().is_some_and(|(_, until)| settled || *until <= self.runtime.world.now()) {
            self.tell_starter();
        }
        self.send_calls();
        early.into_iter().for_each(|answer| self.take_answer(answer));
        Ok(())
    }

    /// Call this only when all that the run has decided is committed.
    fn tell_starter(&mut self) {
        if let Some((starter, _)) = self.starter.take() {
            let result = self.run.result().map(|result| result.cloned().map_err(Clone::clone));
            let _ = starter.send(Some(Summary { row: self.ledger.row.clone(), result }));
        }
    }

    async fn read_inbox(&mut self) -> Result<(), Quit> {
        let (runtime, id) = (self.runtime, self.id);
        let mut early = Vec::new();
        let messages = self.meanwhile(runtime.journal.messages(&id.text), &mut early).await;
        early.into_iter().for_each(|answer| self.take_answer(answer));
        // The scheduler rings again for what could not be read, and calls in flight must not be dropped over it.
        self.take_messages(messages.unwrap_or_default())
    }

    pub fn take_messages(&mut self, messages: Vec<Message>) -> Result<(), Quit> {
        for message in messages {
            let command: Command =
                serde_json::from_slice(&message.command).map_err(|error| Quit::Fault(error.to_string()))?;
            let reply = self.decide(|run, context, out| run.command(context, command, out));
            self.ledger.next.replies.push((message.id, json::to_vec(&reply)));
        }
        Ok(())
    }

    /// Waits for the next thing to happen. False means that nothing will soon.
    async fn wait(&mut self) -> bool {
        self.judge_next();
        let (now, stopping) = (self.runtime.world.now(), self.is_stopping());
        if self.run.has_more() && !stopping {
            return true;
        }
        let timer = self.run.next_timer().filter(|_| !stopping);
        let lingers = self.ledger.events() >= LONG_JOURNAL && !stopping && !self.run.status().has_ended();
        let linger = Some(self.last_input + LINGER).filter(|until| lingers && now < *until);
        // Twice the scheduler's horizon, so that a timer cannot fall between the two of us.
        let near = timer.is_some_and(|timer| timer <= now + HORIZON + HORIZON);
        if self.in_flight.is_empty() && self.queued.is_empty() && self.judging.is_none() && !near && linger.is_none() {
            return false;
        }
        let alarm = [timer, linger, self.starter.as_ref().map(|(_, until)| *until)].into_iter().flatten().min();
        let alarm = OptionFuture::from(alarm.map(|alarm| tokio::time::sleep(alarm.since(now).duration())));
        tokio::select! {
            biased;
            Some(answer) = self.in_flight.next(), if !self.in_flight.is_empty() => self.take_answer(answer),
            Some(judged) = OptionFuture::from(self.judging.as_mut()) => self.take_verdict(judged),
            Some(placed) = self.queued.next(), if !self.queued.is_empty() => self.to_judge.push_back(placed),
            () = self.seat.bell.notified() => {}
            Some(()) = alarm => if timer.is_some_and(|timer| timer <= self.runtime.world.now()) {
                self.feed(Input::Continue);
            },
        }
        true
    }
}
