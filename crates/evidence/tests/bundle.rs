//! Bundles that are whole verify, and no changed one does.

use countersign_data::{Digest, Timestamp};
use countersign_evidence::{Cause, Chain, Seal, Segment, SigningKey, VerifyError, bundle};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

fn key() -> SigningKey {
    SigningKey::from_pem(&SigningKey::generate_pem()).unwrap()
}

/// The lines of a bundle, with their ends. Its odd events have payloads.
fn export(run_id: &str, events: u64, key: &SigningKey, rng: &mut StdRng) -> Vec<Vec<u8>> {
    let (mut chain, mut out) = (Chain::new(run_id), bundle::opening(run_id));
    let mut segment = Segment::default();
    for seq in 1..=events {
        let payload = json!({"amount": rng.random::<u64>(), "note": "é\r\n\",\"payload\":{\"seal\":"});
        let event = json!({"type": "step", "node": "pay\",\"salt\":\""});
        chain.append(&mut segment, Timestamp(1000), &event, (seq % 2 == 1).then_some((rng.random(), &payload)));
        if seq == events || rng.random() {
            bundle::write_segment(&mut out, &std::mem::take(&mut segment));
        }
    }
    let (tenant, run_id, status, key_id) = ("acme".into(), run_id.into(), "completed".into(), key.public().id());
    out.extend(Seal { tenant, run_id, events, head: chain.head, status, time: Timestamp(2000), key_id }.sign(key));
    out.push(b'\n');
    out.split_inclusive(|byte| *byte == b'\n').map(<[u8]>::to_vec).collect()
}

fn example() -> (Vec<Vec<u8>>, SigningKey) {
    let key = key();
    (export("run-1", 3, &key, &mut StdRng::seed_from_u64(0)), key)
}

fn failure(lines: &[Vec<u8>], key: &SigningKey) -> VerifyError {
    bundle::verify(&lines.concat()[..], &key.public()).unwrap_err()
}

#[test]
fn a_whole_bundle_is_json_lines_and_verifies_however_its_lines_end() {
    let (lines, key) = example();
    let record: Value = serde_json::from_slice(&lines[3]).unwrap();
    assert!(record["event"]["seq"] == 3 && record["payload"]["amount"].is_u64());
    let text = String::from_utf8(lines.concat()).unwrap();
    for text in [&text, text.trim_end(), &format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        let seal = bundle::verify(text.as_bytes(), &key.public()).unwrap();
        assert_eq!((seal.run_id.as_str(), seal.events, seal.status.as_str()), ("run-1", 3, "completed"));
    }
}

#[test]
fn any_byte_changed_dropped_or_added_fails_at_its_line() {
    let key = key();
    for seed in 0..4 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let lines = export("run-1", 1 + seed, &key, rng);
        for (line, at) in
            lines.iter().enumerate().flat_map(|(line, text)| (0..text.len() - 1).map(move |at| (line, at)))
        {
            let [mut flipped, mut changed, mut dropped, mut added] = [(); 4].map(|()| lines.clone());
            flipped[line][at] ^= 0x20;
            changed[line][at] ^= rng.random_range(1..=255_u8);
            dropped[line].remove(at);
            added[line].insert(at, if rng.random() { b' ' } else { rng.random() });
            for edited in [flipped, changed, dropped, added] {
                let error = failure(&edited, &key);
                assert_eq!(error.line, line as u64 + 1, "seed {seed}: {error}: {}", edited[line].escape_ascii());
            }
        }
    }
}

#[test]
fn any_line_dropped_repeated_or_swapped_fails_where_the_order_breaks() {
    let key = key();
    let lines = export("run-1", 8, &key, &mut StdRng::seed_from_u64(1));
    for first in 0..lines.len() {
        let (mut dropped, mut repeated) = (lines.clone(), lines.clone());
        dropped.remove(first);
        repeated.insert(first, lines[first].clone());
        assert_eq!(failure(&dropped, &key).line, first as u64 + 1);
        assert_eq!(failure(&repeated, &key).line, first as u64 + 2);
        for second in first + 1..lines.len() {
            let mut swapped = lines.clone();
            swapped.swap(first, second);
            assert_eq!(failure(&swapped, &key).line, first as u64 + 1);
        }
    }
}

#[test]
fn a_file_cut_anywhere_fails() {
    let (lines, key) = example();
    let text = lines.concat();
    assert!((0..text.len() - 1).all(|length| bundle::verify(&text[..length], &key.public()).is_err()));
    assert!(matches!(failure(&lines[..4], &key), VerifyError { line: 5, cause: Cause::NoSeal }));
}

#[test]
fn a_payload_taken_out_or_put_in_is_named() {
    let (lines, key) = example();
    let record = str::from_utf8(&lines[1]).unwrap();
    let (event, payload) = record.split_at(record.find("},\"salt\"").unwrap() + 1);
    let (mut without, mut with) = (lines.clone(), lines.clone());
    without[1] = format!("{event}}}\n").into_bytes();
    with[2] = [lines[2].strip_suffix(b"}\n").unwrap(), payload.as_bytes()].concat();
    assert!(matches!(failure(&without, &key), VerifyError { line: 2, cause: Cause::PayloadMissing }));
    assert!(matches!(failure(&with, &key), VerifyError { line: 3, cause: Cause::PayloadEdited }));
}

#[test]
fn an_event_replaced_along_with_its_check_fails_at_the_seal() {
    let (mut lines, key) = example();
    let header = r#"{"seq":2,"time":1000,"type":"other"}"#;
    let check = Digest::of(&[header.as_bytes()]).to_string();
    lines[2] = format!("{{\"check\":\"{check:.16}\",\"event\":{header}}}\n").into_bytes();
    assert!(matches!(failure(&lines, &key), VerifyError { line: 5, cause: Cause::Head }));
}

#[test]
fn another_key_or_another_runs_seal_fails() {
    let (mut lines, own) = example();
    assert!(matches!(failure(&lines, &key()).cause, Cause::OtherKey { .. }));
    lines[4] = export("run-2", 3, &own, &mut StdRng::seed_from_u64(0)).remove(4);
    assert!(matches!(failure(&lines, &own).cause, Cause::OtherRun { .. }));
}
