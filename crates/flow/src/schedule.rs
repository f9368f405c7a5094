//! A `RequestNode`'s `schedule`: how it is written, and the times that it names.

use chrono::{DateTime, SubsecRound};
use chrono_tz::{TZ_VARIANTS, Tz};
use countersign_data::{MAX_BYTES, Schema, Span, Timestamp, json};
use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Year},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{fields::Fields, problem::Problems};

/// A time that could not be started for this long counts as missed.
const GRACE: Span = Span::seconds(60);
const MAX_CRON_BYTES: usize = 1000;

#[derive(Debug, Clone)]
pub struct Schedule {
    cron: Cron,
    timezone: Tz,
    missed: Missed,
    /// The input of each run.
    pub input: Value,
    /// As the document has it, for [`Self::parse`].
    pub written: Value,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Missed {
    /// Run the latest missed time, once.
    #[default]
    Latest,
    Skip,
}

impl Schedule {
    /// Reads the value of a `schedule` field.
    pub fn parse(written: Value) -> Result<Self, String> {
        let (data, mut problems) = (json!({"schedule": written}), Problems::default());
        let schedule = read(&mut Fields::new(&data, String::new(), "the flow".to_owned(), &mut problems), None);
        match problems.0.into_iter().next() {
            Some(problem) => Err(problem.message),
            None => schedule.ok_or_else(|| "the flow has no schedule".to_owned()),
        }
    }

    /// The first of its times that is later than `time`.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        self.cron.find_next_occurrence(&self.local(time), false).ok().map(timestamp)
    }

    /// The last of its times that is not later than `time`.
    pub fn latest_by(&self, time: Timestamp) -> Option<Timestamp> {
        self.cron.find_previous_occurrence(&self.local(time), true).ok().map(timestamp)
    }

    /// Whether it is too late at `now` to start the run for `time`.
    pub fn skips(&self, time: Timestamp, now: Timestamp) -> bool {
        self.missed == Missed::Skip && now.since(time) > GRACE
    }

    fn local(&self, time: Timestamp) -> DateTime<Tz> {
        time.utc().trunc_subsecs(0).with_timezone(&self.timezone)
    }
}

fn timestamp(time: DateTime<Tz>) -> Timestamp {
    Timestamp(time.timestamp_millis())
}

/// Reads `schedule` from a `RequestNode`'s data, whose input must fit `schema`.
pub(crate) fn read(data: &mut Fields<'_>, schema: Option<&Schema>) -> Option<Schedule> {
    let written = data.get("schedule")?;
    let (cron, timezone, missed, input) = if written.is_object() {
        let mut fields = data.nested("schedule");
        fields.require("cron", "the times to run at, like \"30 2 * * *\"");
        let parts = (cron(&mut fields, "cron"), timezone(&mut fields), fields.fixed("missed"), input(&mut fields));
        fields.finish(&[]);
        parts
    } else {
        (cron(data, "schedule"), Some(Tz::UTC), None, Some(json!({})))
    };
    if let Some(Err(error)) = schema.zip(input.as_ref()).map(|(schema, input)| schema.check(input)) {
        let message = format!("has a schedule whose input breaks its schema: {error}; set \"input\" beside \"cron\"");
        data.problem("schedule", "bad_schedule", message);
    }
    let (missed, written) = (missed.unwrap_or_default(), written.clone());
    Some(Schedule { cron: cron?, timezone: timezone?, missed, input: input?, written })
}

fn cron(fields: &mut Fields<'_>, key: &'static str) -> Option<Cron> {
    let text: String = fields.fixed(key)?;
    // With no year, a pattern that fires once fires for ever, so checking it takes no clock. The rule makes a list of
    // hours, such as `30 2,14 * * *`, fire once on the night that the clocks change, as a single hour does.
    let parser = CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard).build();
    let fault = match (text.len() <= MAX_CRON_BYTES).then(|| parser.parse(&text)) {
        Some(Ok(cron)) if cron.find_next_occurrence(&DateTime::UNIX_EPOCH, true).is_ok() => return Some(cron),
        Some(Ok(_)) => "never fires; choose a day that its months have".to_owned(),
        Some(Err(error)) => format!(
            "is not a cron pattern ({:.200}); write minute, hour, day, month and weekday, like \"30 2 * * MON-FRI\"",
            error.to_string().trim_end_matches('.').escape_debug().to_string().replace("\\'", "'")
        ),
        None => format!("is past the limit of {MAX_CRON_BYTES} bytes"),
    };
    fields.problem(key, "bad_schedule", format!("has a schedule {text:.80?}, which {fault}"));
    None
}

fn timezone(fields: &mut Fields<'_>) -> Option<Tz> {
    let Some(name) = fields.fixed::<String>("timezone") else { return Some(Tz::UTC) };
    let zone = name.parse().ok();
    if zone.is_none() {
        // Short names such as "GMT" are inside many mistakes, and "Etc/GMT+2" is two hours behind UTC.
        let places = TZ_VARIANTS.iter().map(|zone| zone.name());
        let places = places.filter(|name| *name == "UTC" || name.contains('/') && !name.starts_with("Etc/"));
        let mend = fields.problems.mend(&name, places);
        let mend = if mend.is_empty() { "; write an IANA name, like \"Europe/Paris\"" } else { &mend };
        fields.problem("timezone", "bad_schedule", format!("has an unknown time zone {name:.80?}{mend}"));
    }
    zone
}

fn input(fields: &mut Fields<'_>) -> Option<Value> {
    let Some(template) = fields.template("input") else { return Some(json!({})) };
    let fault = match template.constant() {
        // A broken expression, which has been noted.
        Some(Value::Null) => return None,
        Some(input) if json::to_vec(input).len() <= MAX_BYTES => return Some(input.clone()),
        Some(_) => format!("has a schedule whose \"input\" is past the limit of {} MiB", MAX_BYTES >> 20),
        None => "computes its schedule's \"input\"; write its value, and compute in a later node".to_owned(),
    };
    fields.problem("input", "bad_schedule", fault);
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(cron: &str, timezone: &str) -> Schedule {
        Schedule::parse(json!({"cron": cron, "timezone": timezone})).unwrap()
    }

    /// The times in Paris between midnight and 03:00 UTC, which holds both changes of the clocks.
    fn night(cron: &str, day: &str) -> String {
        let (schedule, start) =
            (schedule(cron, "Europe/Paris"), format!("{day}T00:00:00Z").parse::<Timestamp>().unwrap());
        let times = std::iter::successors(Some(Timestamp(start.0 - 1)), |time| schedule.next_after(*time)).skip(1);
        let times = times.take_while(|time| *time < start + Span::seconds(3 * 3600));
        times.map(|time| time.to_string()[11..16].to_owned()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_time_of_day_fires_once_when_the_clocks_skip_or_repeat_it() {
        for cron in ["30 2 * * *", "30 2,14 * * *"] {
            assert_eq!(night(cron, "2027-03-28"), "01:00");
            assert_eq!(night(cron, "2027-10-31"), "00:30");
        }
    }

    #[test]
    fn an_interval_keeps_its_pace_when_the_clocks_change() {
        for day in ["2027-03-28", "2027-10-31"] {
            assert_eq!(night("0 * * * *", day), "00:00 01:00 02:00");
            let quarters = "00:00 00:15 00:30 00:45 01:00 01:15 01:30 01:45 02:00 02:15 02:30 02:45";
            assert_eq!(night("*/15 * * * *", day), quarters);
        }
    }

    #[test]
    fn any_moment_lies_between_the_same_two_times_however_they_are_found() {
        let changes = [
            ("Europe/Paris", "2027-03-28T01:00:00Z"),
            ("Europe/Paris", "2027-10-31T01:00:00Z"),
            ("Australia/Lord_Howe", "2027-04-03T15:00:00Z"),
            ("Australia/Lord_Howe", "2027-10-02T15:30:00Z"),
            ("America/Santiago", "2027-04-04T03:00:00Z"),
            ("America/Santiago", "2027-09-05T04:00:00Z"),
        ];
        for (zone, change) in changes {
            for cron in ["30 2 * * *", "0 0 * * *", "45 23 * * *", "15,45 1-3 * * *", "0 * * * *", "*/15 * * * *"] {
                let (schedule, change) = (schedule(cron, zone), change.parse::<Timestamp>().unwrap().0);
                let times = std::iter::successors(Some(Timestamp(change - 200_000_000)), |at| schedule.next_after(*at));
                let times: Vec<_> = times.skip(1).take_while(|time| time.0 < change + 200_000_000).collect();
                let moments =
                    (-9..=9).flat_map(|quarter| [-1, 0, 1, 400_000].map(|ms| change + quarter * 900_000 + ms));
                for moment in moments.map(Timestamp) {
                    let later = times.partition_point(|time| *time <= moment);
                    let found = (schedule.latest_by(moment), schedule.next_after(moment));
                    assert_eq!(found, (Some(times[later - 1]), Some(times[later])), "{cron} in {zone} at {moment}");
                }
            }
        }
    }
}
