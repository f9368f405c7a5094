//! What stands between a verdict and a tool: a limit on calls at once, and a circuit breaker. Each executor has its own.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use countersign_connectors::Toolbox;
use countersign_data::{CallError, Fate, Span, Timestamp};
use countersign_host::config::{BreakerConfig, Config};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How long others are told to wait while a probe is out.
const PROBE_WAIT: Span = Span::seconds(1);

pub(crate) struct Gates(HashMap<String, Arc<Gate>>);

pub(crate) struct Gate {
    tool: String,
    places: Option<Arc<Semaphore>>,
    config: BreakerConfig,
    breaker: Mutex<Breaker>,
}

#[derive(Default)]
struct Breaker {
    errors: VecDeque<Timestamp>,
    /// Set while it is open. Once this time has passed, one probe at a time may go.
    open_until: Option<Timestamp>,
    probing: bool,
}

/// A call's place within its tool's limit, held from before its verdict until its answer.
pub(crate) struct Pass {
    gate: Arc<Gate>,
    _place: Option<OwnedSemaphorePermit>,
    probe: bool,
}

impl Gates {
    pub fn new(config: &Config, tools: &Toolbox) -> Self {
        let gates = tools.all().map(|tool| &tool.definition.name).map(|name| {
            let server = name.split_once("__").and_then(|(server, _)| config.mcp_servers.get(server));
            let limits = config.tools.get(name).map(|tool| (tool.max_concurrency, tool.breaker));
            let (most, config) = limits.or(server.map(|it| (it.max_concurrency, it.breaker))).unwrap_or_default();
            let places = most.map(|most| Arc::new(Semaphore::new(most.get() as usize)));
            (name.clone(), Arc::new(Gate { tool: name.clone(), places, config, breaker: Mutex::default() }))
        });
        Self(gates.collect())
    }

    pub fn get(&self, tool: &str) -> Option<&Arc<Gate>> {
        self.0.get(tool)
    }
}

impl Gate {
    /// A pass, if there is a place now and nobody is waiting for one.
    pub fn try_enter(self: &Arc<Self>) -> Option<Pass> {
        let place = self.places.clone().map(Semaphore::try_acquire_owned).transpose().ok()?;
        Some(Pass { gate: self.clone(), _place: place, probe: false })
    }

    /// Waits for a place, first come first served.
    pub async fn enter(self: Arc<Self>) -> Pass {
        let place = futures::future::OptionFuture::from(self.places.clone().map(Semaphore::acquire_owned)).await;
        Pass { gate: self, _place: place.and_then(Result::ok), probe: false }
    }

    pub fn health(&self, now: Timestamp) -> &'static str {
        match self.breaker.lock().open_until {
            None => "healthy",
            Some(until) if now < until => "open",
            Some(_) => "half_open",
        }
    }
}

impl Pass {
    /// Asks the breaker whether the call may go.
    pub fn admit(&mut self, now: Timestamp) -> Result<(), CallError> {
        let mut breaker = self.gate.breaker.lock();
        let wait = match breaker.open_until {
            None => return Ok(()),
            Some(until) if now < until => until.since(now),
            Some(_) if breaker.probing => PROBE_WAIT,
            Some(_) => {
                (breaker.probing, self.probe) = (true, true);
                return Ok(());
            }
        };
        let message =
            format!("\"{}\" was not called: it has been failing, and its circuit breaker is open", self.gate.tool);
        Err(CallError { retry_after: Some(wait), ..CallError::new(Fate::NotSent, "circuit_open", message) })
    }

    /// Tells the breaker how the call ended. A refusal or a last word is the answer of a tool that works.
    ///
    /// If that opens or closes the breaker, it returns whether it is now open.
    pub fn report(self, error: Option<&CallError>, now: Timestamp) -> Option<bool> {
        let failed = error.is_some_and(|error| !matches!(error.fate, Fate::Refused | Fate::Final));
        let BreakerConfig { errors, window, cooldown } = self.gate.config;
        if errors == 0 || !(failed || self.probe) {
            return None;
        }
        let mut breaker = self.gate.breaker.lock();
        let was_open = breaker.open_until.is_some();
        if self.probe {
            breaker.open_until = failed.then_some(now + cooldown);
        } else if breaker.open_until.is_none() {
            breaker.errors.retain(|time| now < *time + window);
            breaker.errors.push_back(now);
            if breaker.errors.len() >= errors as usize {
                tracing::warn!(tool = self.gate.tool, "a circuit breaker has opened");
                breaker.errors.clear();
                breaker.open_until = Some(now + cooldown);
            }
        }
        Some(breaker.open_until.is_some()).filter(|open| *open != was_open)
    }
}

impl Drop for Pass {
    /// A probe that never left, because it was held or its run was cancelled, must not keep the others out.
    fn drop(&mut self) {
        if self.probe {
            self.gate.breaker.lock().probing = false;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gate(places: Option<usize>) -> Arc<Gate> {
        let places = places.map(|most| Arc::new(Semaphore::new(most)));
        Arc::new(Gate { tool: "t".into(), places, config: BreakerConfig::default(), breaker: Mutex::default() })
    }

    fn admitted(gate: &Arc<Gate>, ms: i64) -> Result<Pass, CallError> {
        let mut pass = gate.try_enter().unwrap();
        pass.admit(Timestamp(ms)).map(|()| pass)
    }

    fn fail(gate: &Arc<Gate>, fate: Fate, ms: i64) {
        admitted(gate, ms).unwrap().report(Some(&CallError::new(fate, "", "")), Timestamp(ms));
    }

    #[test]
    fn refusals_and_scattered_errors_leave_the_breaker_closed() {
        let gate = gate(None);
        (0..20).for_each(|_| fail(&gate, Fate::Final, 0));
        (0..20).for_each(|n| fail(&gate, Fate::Unknown, n * 2500));
        assert_eq!(gate.health(Timestamp(50_000)), "healthy");
    }

    #[test]
    fn five_errors_open_it_and_then_one_probe_at_a_time_decides() {
        let gate = gate(None);
        (0..5).for_each(|_| fail(&gate, Fate::NotSent, 0));
        assert_eq!(admitted(&gate, 4000).err().unwrap().retry_after, Some(Span(6000)));
        let unsent = admitted(&gate, 10_000).unwrap();
        assert!(admitted(&gate, 10_000).is_err() && gate.health(Timestamp(10_000)) == "half_open");
        drop(unsent);
        fail(&gate, Fate::Busy, 10_000);
        assert_eq!(gate.health(Timestamp(19_999)), "open");
        admitted(&gate, 20_000).unwrap().report(None, Timestamp(20_000));
        assert_eq!(gate.health(Timestamp(20_000)), "healthy");
    }

    #[test]
    fn a_place_is_free_again_when_its_pass_goes() {
        let gate = gate(Some(1));
        let first = gate.try_enter();
        assert!(first.is_some() && gate.try_enter().is_none());
        drop(first);
        assert!(gate.try_enter().is_some());
    }
}
