//! Judges a trial by what tools, the guardian and people saw, and by the stored bytes of the journal.
//!
//! Only the check that replay equals live state runs the engine. The others must not, or they would share its faults.

macro_rules! ensure {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}

mod effects;
mod gate;
mod records;
mod requests;

use std::collections::BTreeSet;

use countersign_data::Timestamp;
use countersign_engine::Event;
use countersign_evidence::{Chain, Segment};
use countersign_store::executor::StoredSegment;

use crate::{
    flows::Scenario,
    seen::{Attempt, Request, Seen},
};

type Finding = Result<(), String>;
type Check = fn(&Case<'_>) -> Finding;

const CHECKS: [(&str, Check); 13] = [
    ("every call has a verdict and an intent", gate::verdicts_and_intents),
    ("an approval covers one call", gate::approvals),
    ("no call starts after a cancel or in a pause", gate::steering),
    ("items keep to their concurrency", gate::concurrency),
    ("nothing unsafe is repeated", effects::repeats),
    ("nothing follows an unknown outcome", effects::doubts),
    ("the journal agrees with the tools", effects::outcomes),
    ("undos run in reverse", effects::undos),
    ("what was acknowledged is durable", requests::acknowledgements),
    ("only what people said is recorded", requests::authorship),
    ("rows match the journal", records::rows),
    ("replay equals live state", records::replay),
    ("an ended run leaves nothing open", records::ending),
];

#[derive(Debug)]
pub struct Violation {
    pub check: &'static str,
    pub detail: String,
}

/// A run's journal, read back.
pub struct Story {
    pub run: String,
    pub times: Vec<Timestamp>,
    pub events: Vec<Event>,
    pub segments: Vec<StoredSegment>,
}

/// One run, with all that was seen of it.
struct Case<'a> {
    scenario: &'a Scenario,
    seen: &'a Seen,
    story: &'a Story,
    attempts: Vec<&'a Attempt>,
    requests: Vec<&'a Request>,
}

impl Case<'_> {
    /// The run's first `durable` events.
    fn until(&self, durable: usize) -> &[Event] {
        &self.story.events[..durable.min(self.story.events.len())]
    }
}

/// `ended` is whether every person saw their run come to rest.
pub fn all(
    scenario: &Scenario,
    seen: &Seen,
    journals: Vec<(Vec<StoredSegment>, String)>,
    ended: bool,
) -> Result<Vec<Story>, Violation> {
    let stories: Result<Vec<_>, _> = journals.into_iter().map(|(segments, run)| read(run, segments)).collect();
    let stories = stories.map_err(|detail| Violation { check: "the journal is one chain", detail })?;
    let every = |check, finding: Finding| finding.map_err(|detail| Violation { check, detail });
    every("every run ends", endings(seen, ended))?;
    for story in &stories {
        let attempts = seen.attempts.iter().filter(|attempt| attempt.run == story.run).collect();
        let requests = seen.requests.iter().filter(|request| request.run == story.run).collect();
        let case = Case { scenario, seen, story, attempts, requests };
        for (name, check) in CHECKS {
            every(name, check(&case).map_err(|detail| format!("run {}: {detail}", story.run)))?;
        }
    }
    every("a key starts one run", starts(scenario, seen, &stories))?;
    Ok(stories)
}

fn read(run: String, segments: Vec<StoredSegment>) -> Result<Story, String> {
    let (mut chain, mut times, mut events) = (Chain::new(&run), Vec::new(), Vec::new());
    for StoredSegment { last_seq, head, headers, payloads } in segments.iter().cloned() {
        for record in (Segment { headers, payloads }).records() {
            chain.link(record.header);
            ensure!(record.is_whole(), "run {run}: event {} has another payload", chain.events);
            let (time, event) = Event::decode(record.header, record.payload.map(|payload| payload.json))
                .map_err(|error| format!("run {run}: event {} cannot be read: {error}", chain.events))?;
            times.push(time);
            events.push(event);
        }
        ensure!((chain.events, chain.head) == (last_seq as u64, head), "run {run}: it breaks by event {last_seq}");
    }
    Ok(Story { run, times, events, segments })
}

fn endings(seen: &Seen, ended: bool) -> Finding {
    ensure!(seen.engine_faults.is_empty(), "{:?}", seen.engine_faults);
    let rows = || Vec::from_iter(seen.runs.iter().map(|(run, commits)| (run, commits.rows.last())));
    ensure!(ended, "a run hangs: {:?}", rows());
    Ok(())
}

fn starts(scenario: &Scenario, seen: &Seen, stories: &[Story]) -> Finding {
    let stored: BTreeSet<_> = stories.iter().map(|story| &story.run).collect();
    ensure!(stored.len() == scenario.inputs.len(), "{} keys started {stored:?}", scenario.inputs.len());
    let named = seen.attempts.iter().map(|it| &it.run).chain(seen.requests.iter().map(|it| &it.run));
    for run in named.filter(|run| !run.is_empty()) {
        ensure!(stored.contains(run), "run {run} was seen outside, and is not in the store");
    }
    Ok(())
}

/// Whether a run is paused after these events.
fn is_paused(events: &[Event]) -> bool {
    let paused = events.iter().rev().find_map(|event| match event {
        Event::ExecutionPaused { .. } => Some(true),
        Event::ExecutionResumed { .. } | Event::CancelRequested { .. } => Some(false),
        _ => None,
    });
    paused == Some(true)
}

/// How a run has ended after these events, with the number of the event that says so.
fn end(events: &[Event]) -> Option<(&'static str, usize)> {
    let latest = events.iter().enumerate().rev().find_map(|(place, event)| match event {
        Event::ExecutionCompleted { .. } => Some(Some(("completed", place + 1))),
        Event::ExecutionFailed { .. } => Some(Some(("failed", place + 1))),
        Event::ExecutionCancelled => Some(Some(("cancelled", place + 1))),
        Event::ExecutionRetried { .. } => Some(None),
        _ => None,
    });
    latest.flatten()
}

/// The place of the intent that these events leave open for a call.
fn open_intent(events: &[Event], call: &str) -> Option<usize> {
    let latest = events.iter().enumerate().rev().find_map(|(place, event)| match event {
        Event::ToolCalled { of, .. } if *of.call == *call => Some(Some(place)),
        Event::ToolSucceeded { of, .. } | Event::ToolFailed { of, .. } if *of.call == *call => Some(None),
        _ => None,
    });
    latest.flatten()
}

fn is_undo(call: &str) -> bool {
    call.ends_with("~undo")
}
