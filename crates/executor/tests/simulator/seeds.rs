//! Runs the seeds, and shows that the checkers can fail.

use std::{
    collections::BTreeSet,
    env,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use countersign_evidence::Segment;
use countersign_store::executor::StoredSegment;
use parking_lot::Mutex;

use crate::{
    checks::{Story, Violation},
    faults::{self, Fault, Planned, Point},
    flows::Scenario,
    journal::Lie,
    sim::Sim,
};

const QUICK_SEEDS: u64 = 500;
/// A sweep is hundreds of trials, so it is made for only the first few seeds and then one in so many.
const SWEEP_FIRST: usize = 3;
const SWEEP_EVERY: usize = 2000;

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

fn seeds() -> Vec<u64> {
    let all = || (0..setting("SIMULATOR_SEEDS").unwrap_or(QUICK_SEEDS)).collect();
    setting("SIMULATOR_SEED").map_or_else(all, |seed| vec![seed])
}

/// Works through `jobs` on every core, and stops at the first that fails.
fn on_all_cores<T: Sync>(jobs: &[T], work: impl Fn(&T) + Sync) {
    let next = AtomicUsize::new(0);
    let worker = || {
        while let Some(job) = jobs.get(next.fetch_add(1, Ordering::Relaxed)) {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| work(job))) {
                next.store(jobs.len(), Ordering::Relaxed);
                std::panic::resume_unwind(panic);
            }
        }
    };
    thread::scope(|scope| (0..thread::available_parallelism().unwrap().get()).for_each(|_| _ = scope.spawn(worker)));
}

/// Runs a trial that must pass, and returns its journals and how many points it passed.
pub fn trial(scenario: &Arc<Scenario>, faults: &[Planned]) -> (Vec<Story>, [usize; 4]) {
    let play = async |sim: &Arc<Sim>| {
        let result = sim.play().await;
        if result.is_err() && setting("SIMULATOR_SEED").is_some() {
            show(sim).await;
        }
        (result, *sim.passed.lock())
    };
    let cause = match catch_unwind(AssertUnwindSafe(|| Sim::run(scenario, faults, play))) {
        Ok((Ok(stories), passed)) => return (stories, passed),
        Ok((Err(Violation { check, detail }), _)) => format!("breaks \"{check}\": {detail}"),
        Err(_) => "panicked".to_owned(),
    };
    let seed = scenario.seed;
    panic!(
        "seed {seed} {cause}\nfaults: {faults:?}\nrerun: SIMULATOR_SEED={seed} cargo test -p countersign-executor --test simulator seeds"
    );
}

async fn show(sim: &Sim) {
    sim.scenario.flows.iter().for_each(|flow| println!("{flow}"));
    for run in sim.run_ids().await {
        println!("run {run}");
        for StoredSegment { headers, payloads, .. } in sim.segments(&run).await {
            for record in (Segment { headers, payloads }).records() {
                let payload = record.payload.map_or(&[][..], |payload| payload.json);
                println!("  {} {}", String::from_utf8_lossy(record.header), String::from_utf8_lossy(payload));
            }
            println!("  (commit)");
        }
    }
    sim.seen.lock().attempts.iter().for_each(|attempt| println!("{attempt:?}"));
}

/// Event types and error codes that the seeds must reach, or they would pass by testing little.
const MUST_REACH: &str = "execution_paused execution_resumed execution_retried limit_reached execution_cancelled
    execution_completed execution_failed rollback_completed command_refused step_interrupted call_denied call_held
    retry_due late_outcome undo_started human_input_received human_input_withdrawn incident_resolved wait_ended
    signal_received subflow_completed item_resumed items_completed batch question struck undo_failed outcome_unknown
    denied rejected expired unknown_tool resolved_failed all_failed expression_error max_passes run_timeout flow_error
    interrupted circuit_open already_decided digest_mismatch";

#[test]
fn every_promise_holds_under_several_faults_at_once() {
    let (seeds, missing) = (seeds(), Mutex::new(BTreeSet::from_iter(MUST_REACH.split_whitespace())));
    on_all_cores(&seeds, |seed| {
        let (stories, _) = trial(&Arc::new(Scenario::generate(*seed)), &faults::several(*seed));
        for segment in stories.iter().flat_map(|story| &story.segments) {
            let headers = || String::from_utf8_lossy(&segment.headers);
            missing.lock().retain(|word| !headers().contains(&format!(":\"{word}\"")));
        }
    });
    let missing = missing.into_inner();
    assert!(missing.is_empty() || (seeds.len() as u64) < QUICK_SEEDS, "no seed reached {missing:?}");
}

#[test]
fn every_promise_holds_with_each_fault_at_each_point() {
    let (seeds, mut trials) = (seeds(), 0);
    for seed in seeds.iter().take(SWEEP_FIRST).chain(seeds.iter().step_by(SWEEP_EVERY).skip(1)) {
        let scenario = Arc::new(Scenario::generate(*seed));
        let faults = faults::each(trial(&scenario, &[]).1);
        on_all_cores(&faults, |fault @ (point, nth, _)| {
            assert!(trial(&scenario, &[*fault]).1[*point as usize] > *nth, "seed {seed} never came to {fault:?}");
        });
        trials += faults.len();
    }
    println!("swept {trials} faults");
}

#[test]
fn the_same_seed_writes_the_same_bytes() {
    let journals = |seed: u64| {
        let (stories, _) = trial(&Arc::new(Scenario::generate(seed)), &faults::several(seed));
        Vec::from_iter(stories.into_iter().map(|story| (story.run, story.segments)))
    };
    let seeds = Vec::from_iter(seeds().into_iter().step_by(25));
    on_all_cores(&seeds, |seed| {
        assert!(journals(*seed) == journals(*seed), "seed {seed} wrote two different journals")
    });
    assert!(journals(0) != journals(1));
}

/// The checks that a lying store breaks, with one fault tried at each commit of a flow that passes on an honest one.
fn broken_by(lie: Lie, fault: Fault) -> BTreeSet<&'static str> {
    let scenario = Arc::new(crate::cases::payment(1, 1));
    let broken = (0..trial(&scenario, &[]).1[Point::Write as usize]).filter_map(|nth| {
        let faults = [(Point::Write, nth, fault)];
        trial(&scenario, &faults);
        Sim::run(&scenario, &faults, async |sim| {
            sim.database.lock().lie = Some(lie);
            sim.play().await.err().map(|violation| violation.check)
        })
    });
    broken.collect()
}

#[test]
fn a_store_that_acknowledges_before_it_writes_is_caught() {
    let broken = broken_by(Lie::AcknowledgesBeforeWriting, Fault::Crash);
    assert!(broken.contains("every call has a verdict and an intent"), "{broken:?}");
}

#[test]
fn a_store_that_ignores_fencing_is_caught() {
    let broken = broken_by(Lie::IgnoresFencing, Fault::Freeze);
    assert!(broken.contains("the journal is one chain"), "{broken:?}");
}
