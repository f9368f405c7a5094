//! What policies decide.

use countersign_data::MAX_DEPTH;
use countersign_guardian::Policies;
use countersign_proto::{
    Decision::{self, Allow, Deny, NeedsApproval, NeedsHistory},
    JudgeCallRequest,
};
use serde_json::json;

use crate::{call, files, policy};

fn load(texts: &[(&str, &str)]) -> Policies {
    Policies::from_files(&files(texts)).unwrap_or_else(|problems| panic!("{problems:#?}"))
}

fn rules(rules: &str) -> Policies {
    load(&[("p.rego", &policy(rules))])
}

fn decide(policies: &Policies, args: &str) -> Decision {
    policies.judge(&call(args)).decision()
}

#[test]
fn the_first_line_of_the_table_that_applies_decides() {
    let (deny, ask) = ("deny contains \"no\"\n", "needs_approval contains \"look\"\n");
    for (text, origin, effect, decision) in [
        (format!("{deny}{ask}allow := true"), "flow", "read", Deny),
        (format!("{ask}allow := true"), "flow", "read", NeedsApproval),
        (format!("{ask}allow := false"), "flow", "read", NeedsApproval),
        ("allow := true".into(), "model", "once", Allow),
        ("default allow := false".into(), "flow", "read", Deny),
        ("allow if input.args.missing".into(), "flow", "once", Allow),
        ("allow if input.args.missing".into(), "model", "read", Allow),
        ("allow if input.args.missing".into(), "model", "idempotent", NeedsApproval),
        (String::new(), "client", "once", NeedsApproval),
        ("allow := input.args".into(), "flow", "read", Deny),
    ] {
        let reply =
            rules(&text).judge(&JudgeCallRequest { origin: origin.into(), effect: effect.into(), ..call("{}") });
        assert_eq!((reply.decision(), reply.reasons.is_empty()), (decision, decision == Allow), "{text}");
    }
}

#[test]
fn input_holds_the_whole_call() {
    let call = JudgeCallRequest { history_json: r#"[{"tool":"quote"}]"#.into(), ..call(r#"{"amount":1}"#) };
    let reply = rules("deny contains json.marshal(input)").judge(&call);
    let expected = json!({
        "tool": {"name": "charge", "effect": "once"}, "args": {"amount": 1}, "sub": "operator", "azp": "console",
        "scopes": ["payments:write"], "tenant": "default", "flow": "refund", "origin": "flow", "history": [{"tool": "quote"}],
    });
    assert_eq!(serde_json::from_str::<serde_json::Value>(&reply.reasons[0]).unwrap(), expected);
}

#[test]
fn amounts_fall_on_the_right_side_of_a_limit() {
    let limit = rules("needs_approval contains \"large\" if input.args.amount > 5000");
    for (amount, decision) in [("5000", Allow), ("5000.00", Allow), ("5000.01", NeedsApproval), ("5e3", Allow)] {
        assert_eq!(decide(&limit, &format!("{{\"amount\":{amount}}}")), decision, "{amount}");
    }
    let listed = rules("deny contains \"listed\" if input.args.id in {100, 9007199254740993, 18446744073709551615}");
    for (id, decision) in [
        ("100.0", Deny),
        ("9007199254740993", Deny),
        ("9007199254740992", Allow),
        ("18446744073709551615", Deny),
        ("18446744073709551614", Allow),
    ] {
        assert_eq!(decide(&listed, &format!("{{\"id\":{id}}}")), decision, "{id}");
    }
}

#[test]
fn an_amount_that_is_no_number_is_denied_where_the_comparison_is_reached() {
    for comparison in ["input.args.amount > 5000", "input.args.amount < 0", "not 5000 >= input.args.amount"] {
        let text =
            format!("\r\n\r\nneeds_approval contains 1 if {{\r\n input.tool.name == \"charge\"\r\n {comparison}\r\n}}");
        let other = policy("# Another file of the package.\nlimit := 1");
        let policies =
            load(&[("a.rego", &other), ("b.rego", &format!("\u{feff}package countersign\r\nimport rego.v1{text}"))]);
        for amount in ["\"40000\"", "null", "[40000]", "true", "{}"] {
            let call = call(&format!("{{\"amount\":{amount}}}"));
            let reply = policies.judge(&call);
            assert_eq!(reply.decision(), Deny);
            assert!(reply.reasons[0].starts_with("policy error at b.rego:6: "), "{reply:?}");
            assert!(!reply.reasons[0].contains("40000"));
            assert_eq!(policies.judge(&JudgeCallRequest { tool: "note".into(), ..call }).decision(), Allow);
        }
    }
}

#[test]
fn a_change_from_a_budget_of_zero_is_denied_and_the_next_call_is_judged_afresh() {
    let policies =
        rules("needs_approval contains \"jump\" if (input.args.new - input.args.old) / input.args.old > 0.5");
    assert_eq!(decide(&policies, r#"{"old":10,"new":20}"#), NeedsApproval);
    assert_eq!(policies.judge(&call(r#"{"old":0,"new":9}"#)).reasons, ["policy error at p.rego:2: division by zero"]);
    assert_eq!(decide(&policies, r#"{"old":10,"new":11}"#), Allow);
    assert_eq!(decide(&policies, "{"), Deny);
}

#[test]
fn a_runaway_rule_denies() {
    for runaway in [
        "deny contains 1 if { xs := numbers.range(1, 1000); some a in xs; some b in xs; some c in xs; false }",
        "deny contains 1 if count(numbers.range(1, 1000000000000)) == 0",
        "deny contains 1 if count(net.cidr_expand(\"::/0\")) == 0",
        "deny contains 1 if { xs := numbers.range(1, 3000); walk([xs | some _ in xs], [_, 0]) }",
        "deny contains 1 if count([upper(input.args.text) | some _ in numbers.range(1, 100000)]) == 0",
    ] {
        let reply = rules(runaway).judge(&call(&json!({"text": "a".repeat(32 << 10)}).to_string()));
        assert_eq!(reply.decision(), Deny);
        assert!(reply.reasons[0].starts_with("policy error at p.rego:2: the rules passed their limit"), "{reply:?}");
    }
}

#[test]
fn honest_rules_get_through_the_largest_arguments_and_a_long_history() {
    let policies = rules(
        r#"deny contains "dear" if { some item in input.args.items; item.price > 100 }
        deny contains "secret" if contains(lower(json.marshal(input.args)), "private key")
        needs_approval contains "spent" if sum([call.args.amount | some call in input.history]) >= 20000"#,
    );
    let args = json!({"items": vec![json!({"price": 5, "note": "n".repeat(42)}); 64_000]}).to_string();
    assert!((4_000_000..4 << 20).contains(&args.len()));
    let history = json!(vec![json!({"tool": "charge", "args": {"amount": 1}}); 20_000]).to_string();
    assert_eq!(policies.judge(&JudgeCallRequest { history_json: history.into(), ..call(&args) }).reasons, ["spent"]);
}

#[test]
fn the_deepest_arguments_are_judged() {
    let args = format!("{}1{}", "{\"a\":".repeat(MAX_DEPTH), "}".repeat(MAX_DEPTH));
    let rule =
        policy("needs_approval contains \"again\" if [input.history[0].args, data.a] == [input.args, input.args.a]");
    let policies = load(&[("p.rego", &rule), ("data.json", &args)]);
    let history_json = format!("[{{\"args\":{args}}}]").into();
    assert_eq!(policies.judge(&JudgeCallRequest { history_json, ..call(&args) }).reasons, ["again"]);
}

#[test]
fn history_is_asked_for_only_where_a_rule_can_see_it() {
    for (text, reads) in [
        ("deny contains 1 if count(input.history) > 0", true),
        ("import input.history as past\ndeny contains 1 if past[0]", true),
        ("import input as call\ndeny contains 1 if call[\"history\"][0]", true),
        ("deny contains 1 if input[input.args.key][0]", true),
        ("f(call) := call.history[0]\ndeny contains 1 if f(input)", true),
        ("deny contains 1 if object.get(input, [], 0).history[0]", true),
        ("deny contains 1 if object.get(input, \"history\", [])[0]", true),
        ("deny contains 1 if input.args.list[count(input.history)]", true),
        ("deny contains 1 if object.get(input, [\"args\", \"history\"], false)", false),
        ("import input.args\n# input.history\ndeny contains \"input.history\" if args.history", false),
    ] {
        let (policies, call) = (rules(text), call(r#"{"key":"history","list":[]}"#));
        let reply = policies.judge(&call);
        assert_eq!(
            (reply.decision(), reply.reads_history),
            (if reads { NeedsHistory } else { Allow }, reads),
            "{text}"
        );
        assert_eq!(policies.judge(&JudgeCallRequest { history_json: "[]".into(), ..call }).decision(), Allow);
    }
}

#[test]
fn only_a_call_that_reaches_the_history_waits_for_it_and_none_sees_it_missing() {
    let helpers = "past := input.history
        default quoted := false
        quoted if input.history[_].tool == \"quote\"
        length(_) := count(input.history)
        first := input.history[0].tool if true else := \"none\"
        tools contains call.tool if some call in input.history
        field(whole, name) := whole[name]";
    // Each holds on an empty history, and not after a quote.
    for test in [
        "count(input.history) == 0",
        "not input.history[0]",
        "not quoted",
        "not past[0]",
        "length(1) == 0",
        "first == \"none\"",
        "not \"quote\" in tools",
        "[call | some call in input.history] == []",
        "not count({i: 1 | input.history[i]}) > 0",
        "every call in input.history { call.tool != \"quote\" }",
        "whole := input; whole.history == []",
        "[whole] := [input]; not whole.history[0]",
        "field(input, \"history\") == []",
        "name := \"history\"; not input[name][0]",
        "some name, value in input; name == \"history\"; value == []",
        "input[_] == []",
        "object.get(input, [\"history\", 0], 0) == 0",
        "not contains(json.marshal(input), \"quote\")",
        "walk(input, [[\"history\"], []])",
    ] {
        let text = policy(&format!("{helpers}\ndeny contains 1 if {{ input.tool.name == \"charge\"; {test} }}"));
        for file in ["p.rego", "tenants/default/p.rego"] {
            let policies = load(&[(file, &text)]);
            for (tool, history, expected) in [
                ("charge", "", (NeedsHistory, true)),
                ("charge", "[]", (Deny, true)),
                ("note", "", (Allow, false)),
                ("charge", r#"[{"tool":"quote"}]"#, (Allow, true)),
                ("note", "[]", (Allow, false)),
            ] {
                let reply =
                    policies.judge(&JudgeCallRequest { tool: tool.into(), history_json: history.into(), ..call("{}") });
                assert_eq!((reply.decision(), reply.reads_history), expected, "{test} on {tool} {history}: {reply:?}");
            }
        }
    }
}

#[test]
fn helpers_and_data_decide_and_tests_do_not() {
    let policies = load(&[
        ("a.rego", &policy("import data.lib.money as it\ndeny contains \"a\" if it.over(it.limit)")),
        ("b.rego", &policy("import data.lists as it\ndeny contains \"b\" if input.args.to in it.blocked")),
        ("money.rego", "package lib.money\nlimit := data.limit\nover(most) if input.args.amount > most\nbad := 1 / 0"),
        ("data.json", r#"{"limit": 10}"#),
        ("lists/data.yaml", "blocked: [NO]"),
        ("a_test.rego", &policy("deny contains \"a test\"")),
    ]);
    assert_eq!(policies.judge(&call(r#"{"amount":11,"to":"NO"}"#)).reasons, ["a", "b"]);
    assert_eq!(decide(&policies, r#"{"amount":10,"to":"SE"}"#), Allow);
}

#[test]
fn hundreds_of_files_all_decide_and_their_reasons_are_capped() {
    let file =
        |n: usize| (format!("{n}.rego"), policy(&format!("deny contains {n} if input.args.n <= {n}")).into_bytes());
    let policies = Policies::from_files(&(1..=300).map(file).collect::<Vec<_>>()).unwrap();
    assert_eq!(policies.judge(&call(r#"{"n":300}"#)).reasons, ["300"]);
    assert_eq!(policies.judge(&call(r#"{"n":1}"#)).reasons[19..], ["20", "and 280 more"]);
}

#[test]
fn a_tenant_can_tighten_the_shared_rules_and_not_loosen_them() {
    let shared = policy(
        r#"exempt if input.sub == "root"
        large if input.args.amount > 100
        deny contains "shared" if { input.args.case == "deny"; not exempt; not object.get(data.flags, "exempt", false) }
        needs_approval contains "shared" if input.args.case == "ask"
        allow := false if input.args.case == "closed""#,
    );
    let own = policy(
        r#"exempt := true
        allow := true
        needs_approval contains "own" if input.args.case == "closed"
        deny contains "own" if large"#,
    );
    let policies = load(&[
        ("shared.rego", &shared),
        ("tenants/acme/own.rego", &own),
        ("flags/data.json", "{}"),
        ("tenants/acme/flags/data.json", r#"{"exempt": true}"#),
    ]);
    let judge = |tenant: &str, args| {
        policies.judge(&JudgeCallRequest { tenant: tenant.into(), origin: "model".into(), ..call(args) })
    };
    for (args, for_acme, for_others) in [
        (r#"{"case":"deny"}"#, Deny, Deny),
        (r#"{"case":"ask"}"#, NeedsApproval, NeedsApproval),
        (r#"{"case":"closed"}"#, Deny, Deny),
        (r#"{"amount":101}"#, Deny, NeedsApproval),
        ("{}", Allow, NeedsApproval),
    ] {
        assert_eq!((judge("acme", args).decision(), judge("other", args).decision()), (for_acme, for_others), "{args}");
    }
    assert_eq!(judge("acme", r#"{"case":"ask"}"#).reasons, ["shared"]);
}

#[test]
fn the_digest_covers_the_files_that_judge_the_call_and_no_others() {
    let (a, b) = (policy("allow := true"), policy("allow := false"));
    let digest = |texts: &[(&str, &str)]| load(texts).judge(&call("{}")).policy_digest;
    let base = digest(&[("p.rego", &a)]);
    assert_eq!(base, digest(&[("p.rego", &a), ("p_test.rego", &b), ("tenants/other/p.rego", &b)]));
    assert_ne!(base, digest(&[("p.rego", &b)]));
    assert_ne!(base, digest(&[("p.rego", &a), ("data.json", "{}")]));
    assert_ne!(base, digest(&[("p.rego", &a), ("tenants/default/p.rego", &a)]));
}
