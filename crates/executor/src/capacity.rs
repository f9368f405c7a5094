//! How much an executor takes on, so that its memory stays flat however much it is asked.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use countersign_host::Problem;
use parking_lot::Mutex;

/// A run counts as one more for each this many bytes that its input takes in memory.
const BYTES_PER_RUN: usize = 64 << 10;
/// About what a parsed value takes besides its text, and an object besides its values.
const VALUE_BYTES: usize = 96;
const OBJECT_BYTES: usize = 256;

/// A tenant and a flow.
type FlowKey = (String, String);

pub(crate) struct Capacity {
    most: usize,
    used: Mutex<Used>,
}

#[derive(Default)]
struct Used {
    total: usize,
    by_flow: HashMap<FlowKey, usize>,
}

/// One run's part of the capacity, until it is dropped.
pub(crate) struct Room {
    capacity: Arc<Capacity>,
    weight: usize,
    flow: Option<FlowKey>,
}

/// Worked out from the text, so that a start can be refused before it is parsed.
fn weight(input: &[u8]) -> usize {
    let (mut bytes, mut in_text, mut escaped) = (input.len(), false, false);
    // A small input cannot weigh much, whatever it holds.
    for byte in input.iter().filter(|_| input.len() > 2048) {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_text = !in_text,
            _ if in_text => {}
            b',' | b':' | b'[' => bytes += VALUE_BYTES,
            b'{' => bytes += OBJECT_BYTES,
            _ => {}
        }
    }
    1 + bytes / BYTES_PER_RUN
}

impl Capacity {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, used: Mutex::default() })
    }

    /// How much is in use, where 1.0 is all of it.
    pub fn load(&self) -> f64 {
        self.used.lock().total as f64 / self.most as f64
    }

    /// Room for a new run. A quarter more is kept for flows that hold little, so that one slow tool cannot stop them all.
    pub fn admit(self: &Arc<Self>, tenant: &str, flow_id: &str, input: &[u8]) -> Result<Room, Problem> {
        let (flow, weight, most) = ((tenant.to_owned(), flow_id.to_owned()), weight(input), self.most);
        let mut used = self.used.lock();
        let holds_little = used.by_flow.get(&flow).is_none_or(|held| *held < most / 16);
        if used.total >= if holds_little { most + most.div_ceil(4) } else { most } {
            return Err(Problem::busy(format!("the server is at its limit of {most} active runs; try again shortly")));
        }
        used.total += weight;
        *used.by_flow.entry(flow.clone()).or_default() += weight;
        Ok(Room { capacity: self.clone(), weight, flow: Some(flow) })
    }

    /// Room for a run that was acknowledged, and so is never refused.
    pub fn resume(self: &Arc<Self>) -> Room {
        self.used.lock().total += 1;
        Room { capacity: self.clone(), weight: 1, flow: None }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        let mut used = self.capacity.used.lock();
        used.total -= self.weight;
        if let Some(Entry::Occupied(mut held)) = self.flow.take().map(|flow| used.by_flow.entry(flow)) {
            *held.get_mut() -= self.weight;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_small_values_weigh_more_than_one_text_of_their_size() {
        let (text, list) = (format!("\"\\\"{}\"", "0,".repeat(500_000)), format!("[{}0]", "0,".repeat(500_000)));
        assert_eq!([weight(b"{}"), weight(text.as_bytes()), weight(list.as_bytes())], [1, 16, 748]);
    }

    #[test]
    fn a_flow_that_fills_the_executor_leaves_a_bounded_reserve_for_the_others() {
        let capacity = Capacity::new(32);
        let fill = |flow: &str| std::iter::from_fn(|| capacity.admit("t", flow, b"").ok()).collect::<Vec<_>>();
        let rooms = ["slow", "a", "b", "c", "d", "e"].map(fill);
        assert_eq!(rooms.each_ref().map(Vec::len), [32, 2, 2, 2, 2, 0]);
        drop(rooms);
        assert!(capacity.load() == 0.0 && capacity.used.lock().by_flow.is_empty());
    }
}
