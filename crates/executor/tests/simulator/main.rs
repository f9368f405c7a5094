//! Runs the real executor on generated flows, under seeded faults and with time skipped. `docs/testing.md` is its manual.

mod cases;
mod checks;
mod dice;
mod faults;
mod flows;
mod journal;
mod people;
mod process;
mod seeds;
mod seen;
mod services;
mod sim;
mod tools;
