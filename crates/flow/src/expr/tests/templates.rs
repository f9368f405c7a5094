//! Compiling whole values: what is constant, what is referred to, and how mistakes are reported.

use std::sync::Arc;

use serde_json::json;

use super::{Run, Template};

#[test]
fn only_the_authors_strings_are_evaluated() {
    let template =
        json!({"=key": ["=input.amount + 1", "\\=text", " =1", 2.0], "echo": "=input.formula", "note": "=input.?note"});
    let value = Run::sample().evaluate(template).unwrap();
    assert_eq!(value.to_string(), r#"{"=key":[101,"=text"," =1",2],"echo":"=1 + 1"}"#);
}

#[test]
fn a_constant_is_shared_between_evaluations() {
    let (run, template) = (Run::sample(), Template::compile(&json!({"a": ["\\=b"]})).unwrap());
    assert_eq!(template.constant(), Some(&json!({"a": ["=b"]})));
    assert!(Arc::ptr_eq(&template.evaluate(&run).unwrap(), &template.evaluate(&run).unwrap()));
    assert_eq!(Template::compile(&json!({"a": ["=1"]})).unwrap().constant(), None);
}

#[test]
fn a_condition_must_be_true_or_false() {
    let holds = |value| Template::compile(&value).unwrap().holds(&Run::sample()).map_err(|error| error.message);
    assert_eq!(holds(json!("=input.amount > 5")), Ok(true));
    assert_eq!(holds(json!(false)), Ok(false));
    assert_eq!(holds(json!("=input.amount")).unwrap_err(), "in `=input.amount`: expected true or false, got a number");
    assert!(holds(json!("input.amount > 5")).unwrap_err().contains("got a string"));
}

#[test]
fn an_error_names_the_field_and_the_expression() {
    let message = |template| Run::sample().evaluate(template).unwrap_err();
    assert_eq!(
        message(json!({"lines": [{"total": "=input.amout\n  * 2"}]})),
        r#"field "lines[0].total": in `=input.amout * 2`: input has no field "amout"; did you mean "amount"?"#
    );
    assert!(message(json!({"a": "={'id': decimal(input.max) * 2}"})).starts_with("field \"a.id\""));
}

#[test]
fn references_name_free_variables_and_the_fields_spelled_out() {
    let template = json!({"a/b": [
        "=nodes.a.x + nodes['b'] + nodes.a.y + nodes[input.id]",
        "=has(nodes.c) && nodes.?d.hasValue() && 'e' in errors && nodes[?'f'].hasValue()",
        "=item.all(nodes, nodes.g == index) && cel.bind(x, x, math.abs(x)) && type(1) == int",
    ]});
    let template = Template::compile(&template).unwrap();
    let found = template.references().iter().map(|reference| {
        format!("{} {}.{}", reference.pointer, reference.variable, reference.field.as_deref().unwrap_or("*"))
    });
    assert_eq!(
        found.collect::<Vec<_>>().join(", ").replace("/a~1b/", ""),
        "0 nodes.a, 0 nodes.b, 0 input.id, 0 nodes.*, 1 nodes.c, 1 nodes.d, 1 errors.e, 1 nodes.f, 2 item.*, 2 index.*, 2 x.*"
    );
}

#[test]
fn compiling_reports_every_mistake_with_its_place() {
    let errors = Template::compile(&json!({"a": "=1 +", "b": ["=1", "=sise(x) + size()"]})).unwrap_err();
    assert_eq!(errors.iter().map(|error| &error.pointer).collect::<Vec<_>>(), ["/a", "/b/1", "/b/1"]);
    Run::sample().fails(
        r#"
        1 + => syntax error at the end: expected a value
        (1 => syntax error at the end: expected ')'
        true and false => syntax error at `and false`: expected an operator
        input.a = 1 => write == to compare
        input.a == “x” => syntax error at `“x”`: unexpected character
        "abc => unterminated string
        = Title == => write \= for text
        false && "a".startswith("b") => unknown function "startswith"; did you mean "startsWith"?
        false && [].length() => did you mean "size"?
        false && math.flor(1) => did you mean "math.floor"?
        false && "a".split() => split is given 0 arguments; write <string>.split(separator, limit?)
        false && now(1) => now is given 1 argument; write now()
        false && [].map(x) => write map as list.map(x, value)
        false && [].sortBy(1, 2) => write sortBy as
        false && "a".matches("(") => not a valid regular expression: unclosed group
        false && has(input) => invalid argument to has()
        false && {"a": 1, "a": 2} => the same key twice
        Order{id: 1} => there are no message types
        "#,
    );
}

#[test]
fn a_template_can_be_shared_between_threads() {
    let template = Template::compile(&json!("=input.name.matches('^Z')")).unwrap();
    assert_eq!(std::thread::scope(|scope| scope.spawn(|| template.holds(&Run::sample())).join().unwrap()), Ok(true));
}
