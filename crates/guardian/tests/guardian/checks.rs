//! What is refused at start-up, and what `check` flags besides.

use std::collections::BTreeMap;

use countersign_data::Schema;
use countersign_guardian::{Policies, PolicyProblem, check_policies};
use serde_json::json;

use crate::{files, policy};

fn tools() -> BTreeMap<String, Option<Schema>> {
    let line = json!({"properties": {"price": {}}});
    let charge = json!({"properties": {"amount": {}, "lines": {"items": line}, "meta": {"type": "object"}}});
    BTreeMap::from([("charge".to_owned(), Some(Schema::new(charge).unwrap()))])
}

#[track_caller]
fn assert_one(problems: &[PolicyProblem], place: &str, words: &str) {
    let texts: Vec<_> = problems.iter().map(ToString::to_string).collect();
    assert!(matches!(&texts[..], [text] if text.starts_with(place) && text.contains(words)), "{words}: {texts:#?}");
}

#[test]
fn a_rule_that_would_decide_nothing_is_refused_with_its_line_and_a_mend() {
    for (rule, words) in [
        ("need_approval contains 1 if true", "did you mean \"needs_approval\""),
        ("requires_approval contains 1 if true", "did you mean \"needs_approval\""),
        ("denied contains 1 if true", "did you mean \"deny\""),
        ("deny_large contains 1 if true", "did you mean \"deny\""),
        ("Allow if true", "did you mean \"allow\""),
        ("deny if true", "deny contains \"why\""),
        ("deny := true", "deny contains \"why\""),
        ("default deny := false", "deny contains \"why\""),
        ("needs_approval[why] if why := 1", "needs_approval contains \"why\""),
        ("deny[why] { why := 1 }", "Rego v1"),
        ("allow contains 1 if true", "true or false"),
        ("allow := \"yes\"", "true or false"),
        ("allow(x) if x", "true or false"),
        ("allow if input.arguments.amount", "input has no field \"arguments\""),
        ("allow if input.tool.nmae", "did you mean \"name\""),
        ("allow if input.sub.role", "input.sub has no field"),
        ("allow if input.tool == \"charge\"", "input.tool.name"),
        ("allow if input.origin == \"llm\"", "flow, client, model"),
        ("allow if input.tool.effect in {\"read\", \"write\"}", "never \"write\""),
        ("allow if { some call in input.history; call.name }", "input.history[_] has no field \"name\""),
        ("allow if { some call in input.history; call.tool.name }", "input.history[_].tool has no field"),
        ("allow if { some call in input.history; call.status == \"completed\" }", "never \"completed\""),
        ("allow if input.scopes == \"admin\"", "input.scopes is a list"),
        ("allow if amount > 1", "amount"),
        ("allow if starts_with(input.sub, \"a\")", "list of built-in functions"),
        ("allow if json.match_schema(args, {})[0]", "'json.match_schema'; it is not available; give the tool"),
        ("allow if crypto.sha256(input.sub)", "'crypto.sha256'; it is not available; compare"),
        ("allow if net.cidr_intersects(args.a, args.b)", "use `net.cidr_contains`"),
        ("allow if yaml.unmarshal(args.a)", "data.yaml"),
        ("allow if uuid.parse(args.a)", "regex.match"),
        ("allow if io.jwt.decode(args.a)", "input.scopes"),
        ("allow if http.send(args)", "'http.send'; rules cannot reach outside"),
        ("allow if opa.runtime()", "'opa.runtime'; rules cannot reach outside"),
        ("allow if graph.reachable_paths(args, [])", "use `graph.reachable`"),
        ("allow if not walk(args, [_, 1])", "`walk` is not supported under `not`"),
        ("object.get(a, _, _) := a.history", "name of a built-in function"),
        ("allow if { input.sub == }", "check this line"),
    ] {
        let files =
            files(&[("a.rego", &policy("one := 1")), ("b.rego", &policy(&format!("import input.args\n\n{rule}")))]);
        assert_one(&Policies::from_files(&files).err().unwrap_or_default(), "b.rego:4: ", words);
    }
}

#[test]
fn a_misplaced_or_unreadable_file_is_refused() {
    for (name, text, place, words) in [
        ("p.rego", "package countersing\ndeny contains 1", "p.rego:2: ", "write `package countersign`"),
        ("p.rego", "package countersign.pay\nallow := true", "p.rego:2: ", "write `package countersign`"),
        ("p.rego", "deny contains 1", "p.rego:1: ", "package countersign"),
        ("tenants/p.rego", "package countersign", "tenants/p.rego:1: ", "tenants/<name>/"),
        ("tenants/a/p.rego", "package countersign\n\ndenny contains 1", "tenants/a/p.rego:3: ", "\"deny\""),
        ("data.json", "{\n\"a\": }", "data.json:2: ", "JSON"),
        ("data.json", "[]", "data.json:1: ", "object"),
        ("tenants/a/data.json", r#"{"limits": {"eur": 9}}"#, "tenants/a/data.json:1: ", "data.limits.eur"),
    ] {
        let files = files(&[(name, text), ("limits/data.json", r#"{"eur": 1}"#)]);
        assert_one(&Policies::from_files(&files).err().unwrap_or_default(), place, words);
    }
    assert_one(&check_policies(&[("p.rego".into(), b"\xFF\xFEp\0".to_vec())], &tools()), "p.rego:1: ", "UTF-8");
    assert_one(&check_policies(&files(&[("p_test.rego", "package t\n{")]), &tools()), "p_test.rego:2: ", "");
}

#[test]
fn data_that_nothing_defines_is_refused_however_it_is_read() {
    for rule in [
        "deny contains 1 if input.args.amount > data.limits.max",
        "deny contains 1 if not data[\"limits\"][\"max\"]",
        "deny contains 1 if data.limits.max[input.args.meta] < 1",
        "deny contains 1 if object.get(data.limits.max, \"eur\", 0) < 1",
        "deny contains 1 if { all := data.limits; all.max < 1 }",
        "deny contains 1 if all.max < 1\nall := data.limits",
        "import data.limits deny contains 1 if limits.max < 1",
    ] {
        let with = |data| files(&[("p.rego", &policy(rule)), ("data.json", data)]);
        let lacking = with(r#"{"limits": {"min": 1}}"#);
        assert_one(&Policies::from_files(&lacking).err().unwrap_or_default(), "p.rego:2: ", "gives data.limits.max;");
        assert_one(&check_policies(&lacking, &tools()), "p.rego:2: ", "gives data.limits.max;");
        assert_eq!(check_policies(&with(r#"{"limits": {"max": {}}}"#), &tools()), []);
    }
    let optional = policy("allow if object.get(data.limits, \"max\", 0) < 1");
    assert!(Policies::from_files(&files(&[("p.rego", &optional), ("limits/data.json", "{}")])).is_ok());
    assert!(Policies::from_files(&files(&[("p.rego", &optional)])).is_err());
}

#[test]
fn a_shared_helper_is_held_to_the_data_of_those_that_use_it() {
    let (helper, user) = (policy("large if input.args.amount > data.max"), policy("deny contains 1 if large"));
    let base = [("lib.rego", &*helper), ("tenants/a/p.rego", &user), ("tenants/a/data.json", r#"{"max": 1}"#)];
    let with = |name| Policies::from_files(&files(&[&base[..], &[(name, &*user)]].concat())).err().unwrap_or_default();
    assert_eq!(with("tenants/a/q.rego"), []);
    assert_one(&with("tenants/b/p.rego"), "lib.rego:2: ", "add it to tenants/b/data.json");
    assert_one(&with("p.rego"), "lib.rego:2: ", "add it to a data.json");
}

#[test]
fn helpers_may_have_any_name() {
    let main = policy(
        r#"import data.vendor
        denied contains "no" if vendor.allow
        deny contains why if some why in denied
        allowed_tools := {"charge"}
        needs_approval contains 1 if { some line in input.args.lines; line.price > input.args.meta.anything }"#,
    );
    let files = files(&[("main.rego", &main), ("vendor.rego", "package vendor\nallow if input.args.amount > 1")]);
    assert_eq!(check_policies(&files, &tools()), []);
}

#[test]
fn check_flags_what_no_tool_has_and_start_up_goes_on() {
    for (rule, words) in [
        ("allow if input.args.amuont > 1", "did you mean \"amount\""),
        ("allow if args.total > 1", "input.args.total; choose from amount, lines, meta"),
        ("allow if object.get(input.args, \"total\", 0) > 1", "input.args.total"),
        ("allow if { some line in input.args.lines; line.prize > 1 }", "input.args.lines[_].prize"),
        ("allow if input.tool.name == \"chrage\"", "did you mean \"charge\""),
        ("allow if input.tool.name in payments", "no tool is named \"refund\""),
        ("allow if input.history[_].tool != \"quote\"", "no tool is named \"quote\""),
    ] {
        let files = files(&[(
            "p.rego",
            &policy(&format!("args := input.args\npayments := {{\"charge\", \"refund\"}}\n{rule}")),
        )]);
        assert_one(&check_policies(&files, &tools()), "p.rego:4: ", words);
        assert!(Policies::from_files(&files).is_ok());
    }
}

#[test]
fn a_tool_with_no_schema_may_take_any_field_but_hides_no_slip() {
    let mut tools = tools();
    tools.insert("note".into(), None);
    for (rule, flagged) in [
        ("allow if input.args.text", 0),
        ("allow if input.args.amuont", 1),
        ("allow if { input.tool.name == \"charge\"; input.args.text }", 1),
    ] {
        assert_eq!(check_policies(&files(&[("p.rego", &policy(rule))]), &tools).len(), flagged, "{rule}");
    }
}
