//! Files as people write them, and what each must be read as.

use serde_json::json;

use super::*;
use crate::MAX_DEPTH;

fn read(text: &str) -> Value {
    Document::parse(text.as_bytes()).unwrap_or_else(|error| panic!("{text}: {error}")).value
}

#[track_caller]
fn assert_refused(text: impl AsRef<[u8]>, line: usize, words: &str) {
    let shown = String::from_utf8_lossy(text.as_ref());
    let error = Document::parse(text.as_ref()).map(|document| document.value).expect_err(&shown);
    assert!(error.line == line && error.to_string().contains(words), "{shown}\nline {}: {error}", error.line);
}

#[test]
fn what_json_would_not_call_a_number_or_a_boolean_stays_as_typed() {
    let typed = "NO yes on Off 010 0x1F 0o17 1_000 1:30 +4917012345 2030-01-31 1.2.3 .inf .nan 1. -007 1,5 .";
    for text in typed.split(' ') {
        assert_eq!(read(&format!("v: {text}")), json!({"v": text}));
    }
    assert_eq!(
        read("[a, 1, -2.5, 100.0, 1e3, .5, -.5, True, false, ~, null, '1', 18446744073709551615]"),
        json!(["a", 1, -2.5, 100, 1000, 0.5, -0.5, true, false, null, null, "1", u64::MAX])
    );
    assert_eq!(read("404: a\n1.0: b\ntrue: c\nd:"), json!({"404": "a", "1.0": "b", "true": "c", "d": null}));
    assert_eq!(read("[a, !!str 1, !!int '2', !!map {}]"), json!(["a", "1", 2, {}]));
}

#[test]
fn keys_and_items_know_their_lines_however_the_file_was_saved() {
    let yaml = "# café ☕\nid: a\nnodes:\n  - id: x\n    a/b:\n      c~: é\n\n  - { id: y,\n      n: }\n";
    let json = "\n{\"id\": \"a\",\n\"nodes\": [\n\t{\"id\": \"x\",\n\t\"a/b\":\n{\"c~\": \"é\"}},\n\n{\"id\": \"y\",\n\"n\": null}]}";
    for text in [yaml, json] {
        for saved in [text.to_owned(), format!("\u{FEFF}{}", text.replace('\n', "\r\n"))] {
            let document = Document::parse(saved.as_bytes()).unwrap();
            assert_eq!(document.value, json::parse(json.as_bytes()).unwrap());
            let pointers =
                ["", "/nodes", "/nodes/0", "/nodes/0/a~1b", "/nodes/0/a~1b/c~0", "/nodes/1/n", "/nodes/1/x/n"];
            assert_eq!(pointers.map(|pointer| document.line(pointer)), [2, 3, 4, 5, 6, 9, 8], "{saved}");
        }
    }
}

#[test]
fn another_encoding_is_named() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_refused(utf16("\u{FEFF}a: 1"), 1, "UTF-16");
    assert_refused(utf16("{}"), 1, "UTF-16");
    assert_refused(b"a: 1\nb: caf\xE9", 2, "not UTF-8");
}

#[test]
fn broken_json_is_not_read_as_yaml() {
    for text in ["{\n\"a\": 1,}", "{\"a\":\nNone}", "[1,\n2,]", "{\n'a': 1}", "{\"a\": 1\n\"b\": 2}", "\n// c\n{}"] {
        assert_refused(text, 2, "not valid JSON");
    }
    assert_eq!(read("{ a: [b, 1] }"), json!({"a": ["b", 1]}));
}

#[test]
fn mistakes_are_refused_with_their_line_and_cause() {
    for (text, line, words) in [
        ("a:\n  b: 1\n  b: 2", 3, "\"a.b\": given twice"),
        ("1: a\n'1': b", 2, "given twice"),
        ("a:\n  - iban: 18446744073709551616", 2, "\"a[0].iban\": the integer does not fit"),
        ("a: 1\n---\nb: 2", 3, "several YAML documents"),
        ("a: 1\nb: !Ref x", 2, "!Ref"),
        ("a: !!binary aGk=", 1, "!!binary"),
        ("a: !!set {b: 1}", 1, "!!set"),
        ("a: !!int x", 1, "!!int"),
        ("a: &x [*x]", 1, "its own anchor"),
        ("a: *x", 1, "unknown anchor"),
        ("a: {{ name }}", 1, "has no value"),
        ("[a]: b", 1, "a key must be text"),
        ("a: { note: yes, please }", 1, "\"a.please\": has no value"),
        ("a:\n\tb: 1", 2, "indent with spaces"),
        ("a:\n\u{A0}\u{A0}b: 1", 2, "no-break space"),
        ("a:\u{A0}1\nb: 2", 1, "no-break space"),
        ("```yaml\na: 1\n```", 1, "code fence"),
        ("a:\n  <<: 1", 2, "`<<` takes a mapping"),
        ("# nothing\n", 1, "empty"),
    ] {
        assert_refused(text, line, words);
    }
    assert_eq!(read("---\na: 1\n---\n"), json!({"a": 1}));
}

#[test]
fn an_expression_that_yaml_would_cut_must_be_quoted() {
    for line in [
        r#"when: =a > 1 ? "x" : "y""#,
        r#"v: ={"a": 1}"#,
        r#"v: ="order #" + id"#,
        "v: { v: =f(a, b) }",
        "v: { v: =a[0] }",
        "v: { v: =a ? b : c }",
        "v: { v: =[1, 2] }",
        "v: { v: ={a: 1} }",
        r#"v: { v: ="a, b" }"#,
        "v: [=f(a, b)]",
        "v: [=a ? b : c]",
        "v: [=a[0]]",
        "- =a ? b : c",
        "=a ? b : c",
    ] {
        assert_refused(format!("é: # ☕\n  {line}\nz: 1"), 2, "quote the expression");
    }
    assert_refused("v: =a\n  ? b\n  : c", 1, "quote the expression");
    assert_eq!(
        read("a: =f(a, b[0]) # why\nb: { c: =f(')'), d: '=f(a, b)' }\nc: =f(\n==: 1"),
        json!({"a": "=f(a, b[0])", "b": {"c": "=f(')')", "d": "=f(a, b)"}, "c": "=f(", "==": 1})
    );
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_merges_over_later() {
    let document =
        Document::parse(b"a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc:\n  <<: [*a, *b]\n  x: 3\nd: *a").unwrap();
    assert_eq!(document.value["c"], json!({"x": 3, "y": 1, "z": 2}));
    assert_eq!(document.value["d"], document.value["a"]);
    assert_eq!(["/c/x", "/c/z", "/d", "/d/x"].map(|pointer| document.line(pointer)), [5, 2, 6, 1]);
}

#[test]
fn aliases_and_nesting_are_bounded() {
    let doubling: String = (1..40).map(|n| format!("k{n}: &k{n} [*k{0}, *k{0}]\n", n - 1)).collect();
    let error = Document::parse(format!("k0: &k0 {}\n{doubling}", "x".repeat(999)).as_bytes()).unwrap_err();
    assert!(error.message.contains("8 MiB"), "{error}");

    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    assert!(read(&format!("a: {}", nested(MAX_DEPTH - 1))).is_object());
    assert_refused(format!("a: {}", nested(MAX_DEPTH)), 1, "64 levels");
    assert_refused(format!("a: {}", nested(100_000)), 1, "64 levels");
    assert_refused("- ".repeat(100_000), 1, "64 levels");
    assert_refused(format!("a: &a {}\nb: [*a]", nested(MAX_DEPTH - 1)), 2, "64 levels");
}

#[test]
fn five_thousand_nodes_can_share_an_anchor() {
    let nodes: String = (0..5000).map(|n| format!("  - {{ id: n{n}, data: {{ <<: *d, v: =input.a }} }}\n")).collect();
    let document = Document::parse(format!("d: &d {{ retry: {{ max: 3 }} }}\nnodes:\n{nodes}").as_bytes()).unwrap();
    assert_eq!(document.value["nodes"][4999]["data"], json!({"v": "=input.a", "retry": {"max": 3}}));
    assert_eq!(document.line("/nodes/4999/data/v"), 5002);
}
