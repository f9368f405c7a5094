//! The `standardwebhooks` and `stripe` Python packages, and Python's `hmac`, made these signatures.

use WebhookScheme::*;

use super::*;

const SECRET: &str = "whsec_YSBrZXkgZm9yIHRoZSB3ZWJob29rIHRlc3Rz";
const OTHER_SECRET: &str = "whsec_YW5vdGhlciBrZXkgZm9yIHRoZSB0ZXN0cw==";
const BODY: &str = r#"{"id":"evt_1", "amount":5}"#;
const SENT: i64 = 1_800_000_000_000;
const STANDARD: &str = "v1,MzP6kyZLyiB5zbT55SX58WgGkfqeCjdsDU6sLNZ+eOk=";
const STRIPE: &str = "v1=0cd1267d4999914ef5fe8f1b01978101b53826e7fbc7e16effff64372eadf65a";
const GITHUB: &str = "sha256=00354a29a85730057f43f8350f1168f37a03ec9891436abc86b071c7fd599437";

fn open(scheme: WebhookScheme, secret: &str, window: Option<Span>) -> Result<Webhooks, String> {
    let (flow, secret_env, tenant) = ("pay".into(), SECRET.into(), "default".into());
    let config = WebhookConfig { flow, secret_env, tenant, scopes: vec![], scheme, window };
    Webhooks::new(&[("shop".to_owned(), config)].into(), |_| Some(secret.to_owned()))
}

/// The good headers of every scheme, with `changes`.
fn headers(changes: &[(&'static str, &str)]) -> HeaderMap {
    let stripe = format!("t=1800000000,{STRIPE}");
    let good = [
        ("webhook-id", "msg_1"),
        ("webhook-timestamp", "1800000000"),
        ("webhook-signature", STANDARD),
        ("stripe-signature", &stripe),
        ("x-hub-signature-256", GITHUB),
    ];
    good.iter().chain(changes).fold(HeaderMap::new(), |mut headers, (name, value)| {
        headers.insert(*name, value.parse().unwrap());
        headers
    })
}

fn admit(scheme: WebhookScheme, secret: &str, headers: HeaderMap, body: &str, late_ms: i64) -> Option<String> {
    let webhooks = open(scheme, secret, None).unwrap();
    webhooks.admit("shop", &headers, body.as_bytes(), Timestamp(SENT + late_ms)).ok().map(|(_, key)| key)
}

#[test]
fn a_delivery_is_admitted_only_with_its_own_bytes_and_secret() {
    for scheme in [Standard, Stripe, Github] {
        assert!(admit(scheme, SECRET, headers(&[]), BODY, 0).is_some());
        assert!(admit(scheme, SECRET, headers(&[]), &BODY.replace(' ', ""), 0).is_none());
        assert!(admit(scheme, OTHER_SECRET, headers(&[]), BODY, 0).is_none());
        assert!(admit(scheme, SECRET, HeaderMap::new(), BODY, 0).is_none());
    }
}

#[test]
fn a_changed_cut_or_empty_header_is_refused() {
    for (scheme, name, value) in [
        (Standard, "webhook-id", "msg_2"),
        (Standard, "webhook-timestamp", "1800000001"),
        (Standard, "webhook-timestamp", "9223372036854775807"),
        (Standard, "webhook-signature", "v1,"),
        (Standard, "webhook-signature", &STANDARD[..23]),
        (Standard, "webhook-signature", &STANDARD.replace("v1", "v1a")),
        (Stripe, "stripe-signature", &format!("t=1800000001,t=1800000000,{STRIPE}")),
        (Stripe, "stripe-signature", &format!("t=1800000000,{}", STRIPE.replace("v1", "v0"))),
        (Stripe, "stripe-signature", STRIPE),
        (Github, "x-hub-signature-256", "sha256="),
    ] {
        assert!(admit(scheme, SECRET, headers(&[(name, value)]), BODY, 0).is_none(), "{name}: {value}");
    }
}

#[test]
fn a_signed_time_must_be_within_the_window_either_way() {
    for scheme in [Standard, Stripe] {
        for (late_ms, admitted) in [(300_000, true), (-300_000, true), (300_001, false), (-300_001, false)] {
            assert_eq!(admit(scheme, SECRET, headers(&[]), BODY, late_ms).is_some(), admitted);
        }
        let hour = open(scheme, SECRET, Some(Span::seconds(3600))).unwrap();
        assert!(hour.admit("shop", &headers(&[]), BODY.as_bytes(), Timestamp(SENT + 3_000_000)).is_ok());
    }
}

#[test]
fn either_side_can_rotate_its_secret() {
    let (standard, stripe) = (format!("v1,AAAA v1a,! {STANDARD}"), format!("t=1800000000,v1=00,{STRIPE},v0=x"));
    for scheme in [Standard, Stripe, Github] {
        let headers = headers(&[("webhook-signature", &standard), ("stripe-signature", &stripe)]);
        assert!(admit(scheme, &format!("{OTHER_SECRET}\r\n{SECRET}\n"), headers, BODY, 0).is_some());
    }
}

#[test]
fn an_event_is_known_by_signed_bytes_alone() {
    let unsigned = || headers(&[("x-github-delivery", "2"), ("idempotency-key", "2")]);
    for (scheme, identity) in [(Standard, "msg_1"), (Stripe, "evt_1"), (Github, BODY)] {
        assert_eq!(admit(scheme, SECRET, unsigned(), BODY, 0), Some(Digest::of(&[identity.as_bytes()]).to_string()));
    }
}

#[test]
fn unusable_settings_stop_the_start_and_show_no_secret() {
    for (scheme, secret, window, words) in [
        (Standard, " \n", None, "is not set"),
        (Standard, "whsec_not base64, though long enough", None, "base64"),
        (Stripe, "whsec_short", None, "at least 16 bytes"),
        (Stripe, SECRET, Some(Span(0)), "at least 1s"),
        (Github, SECRET, Some(DEFAULT_WINDOW), "remove window"),
    ] {
        let error = open(scheme, secret, window).err().unwrap();
        assert!(error.contains(words) && error.contains("shop"), "{error}");
        assert!(!error.contains(secret) && !error.contains(SECRET), "{error}");
    }
}
