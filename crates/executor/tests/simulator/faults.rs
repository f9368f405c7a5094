//! What can go wrong, and where.

use crate::dice::Dice;

/// A kind of moment. They are counted from 0 as a trial passes them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Point {
    /// A group commit, or a post to the inbox.
    Write,
    /// A reading of a run's journal.
    Read,
    /// An attempt that reaches a tool.
    Call,
    /// A request to the guardian.
    Verdict,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The process dies before the operation.
    Crash,
    /// The operation takes effect, and the process dies before it hears so.
    CrashUnheard,
    /// The process stands still until another has taken its shards, and then goes on.
    Freeze,
    FreezeUnheard,
    /// The process is told to stop, and another replaces it.
    Shutdown,
    /// The database or the guardian is away for a while.
    Outage,
    OutageUnheard,
    /// The answer comes late: from a tool just in time, and from the others too late to use.
    Delay,
    NotSent,
    Busy,
    Refused,
    Final,
    /// The call times out, and the tool never saw it.
    DropRequest,
    /// The call times out, and the tool has acted.
    DropReply,
}

/// A fault at the nth point of a kind.
pub type Planned = (Point, usize, Fault);

impl Point {
    pub const ALL: [Self; 4] = [Self::Write, Self::Read, Self::Call, Self::Verdict];

    fn faults(self) -> &'static [Fault] {
        use Fault::*;
        match self {
            Self::Write => &[Crash, CrashUnheard, Freeze, FreezeUnheard, Shutdown, Outage, OutageUnheard, Delay],
            Self::Read => &[Outage],
            Self::Call => &[NotSent, Busy, Refused, Final, Delay, DropRequest, DropReply, CrashUnheard, FreezeUnheard],
            Self::Verdict => &[Outage, Delay],
        }
    }
}

/// Every fault at every point that a trial passed.
pub fn each(passed: [usize; 4]) -> Vec<Planned> {
    let points = Point::ALL.into_iter().flat_map(|point| (0..passed[point as usize]).map(move |nth| (point, nth)));
    points.flat_map(|(point, nth)| point.faults().iter().map(move |fault| (point, nth, *fault))).collect()
}

/// Several faults, close enough to fall in each other's recovery.
pub fn several(seed: u64) -> Vec<Planned> {
    let (mut dice, mut plan) = (Dice::new(seed, "faults", 0), Vec::new());
    for (point, most, gap) in [(Point::Write, 6, 10), (Point::Read, 1, 8), (Point::Call, 3, 4), (Point::Verdict, 1, 8)]
    {
        let mut nth = 0;
        for _ in 0..dice.below(most + 1) {
            nth += dice.below(gap);
            plan.push((point, nth, dice.pick(point.faults())));
            nth += 1;
        }
    }
    plan
}
