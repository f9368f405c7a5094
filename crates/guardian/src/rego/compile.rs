//! Compiles a set of policy files into one program, whose one entry point gives all three decision rules.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use regorus::{Value, languages::rego::compiler::Compiler, rvm::Program, unstable::Rule};

use super::{ALLOW, DENY, NEEDS_APPROVAL, OWN_PACKAGE, PACKAGE, Policy, harden, source};
use crate::PolicyProblem;

const ENTRY: &str = "data.__guardian.answer";

/// Leads from a line of a package's text back to its file. regorus takes 256 sources at most, so a package is one.
pub struct Origins {
    /// For each package, its files in order, each with the number of lines before it.
    packages: BTreeMap<String, Vec<(usize, String)>>,
    /// The file to blame for a fault that has no place.
    first: String,
}

impl Origins {
    fn problem(&self, place: Option<(&str, usize)>, message: String) -> PolicyProblem {
        let found = place.and_then(|(package, line)| {
            let (before, file) = self.packages.get(package)?.iter().rfind(|(before, _)| *before < line)?;
            Some((file, line - before))
        });
        let (file, line) = found.unwrap_or((&self.first, 1));
        PolicyProblem::new(file, line, message)
    }

    pub fn explain(&self, error: &impl Display) -> PolicyProblem {
        let (place, message) = source::explain(error);
        self.problem(place.as_ref().map(|(package, line)| (package.as_str(), *line)), message)
    }

    /// A fault at one of the program's instructions.
    pub fn at(&self, program: &Program, instruction: usize, message: String) -> PolicyProblem {
        let span = program.get_instruction_span(instruction);
        self.problem(span.and_then(|span| Some((span.get_source_name(&program.sources)?, span.line))), message)
    }
}

/// Compiles `own`, which may use the other rules of `lent` but takes no decision rule from it.
pub fn compile(own: &[Policy], lent: &[Policy], data: &Value) -> Result<(Program, Origins), PolicyProblem> {
    let first = own.first().map_or_else(String::new, |policy| policy.file().to_owned());
    let mut origins = Origins { packages: BTreeMap::new(), first };
    let mut texts: BTreeMap<String, (String, usize)> = BTreeMap::new();
    for (index, policy) in lent.iter().chain(own).enumerate() {
        let steps = policy.package();
        let package = steps[1..].iter().fold(steps[0].to_owned(), |path, step| format!("{path}[{step:?}]"));
        let (text, lines) = texts.entry(package.clone()).or_insert_with(|| (format!("package {package}\n"), 1));
        origins.packages.entry(package).or_default().push((*lines, policy.file().to_owned()));
        let rules = policy.to_compile(index < lent.len()) + "\n";
        *lines += rules.matches('\n').count();
        text.push_str(&rules);
    }
    texts.insert(OWN_PACKAGE.to_owned(), (entry(own), 0));

    let mut engine = source::engine();
    let policy = (texts.into_iter())
        .try_for_each(|(package, (text, _))| engine.add_policy(package, text).map(drop))
        .and_then(|()| engine.add_data(data.clone()))
        .and_then(|()| engine.compile_with_entrypoint(&ENTRY.into()))
        .map_err(|error| origins.explain(&error))?;
    let program = Compiler::compile_from_policy(&policy, &[ENTRY]).map_err(|error| origins.explain(&error))?;
    let mut program = Arc::unwrap_or_clone(program);
    add_function_defaults(&mut program, lent.iter().chain(own))?;
    match harden::harden(&program) {
        Ok(program) => Ok((program, origins)),
        Err((instruction, message)) => Err(origins.at(&program, instruction, message)),
    }
}

/// The compiler leaves out `default f(_) := …`, though the machine can apply it.
fn add_function_defaults<'a>(
    program: &mut Program,
    policies: impl Iterator<Item = &'a Policy>,
) -> Result<(), PolicyProblem> {
    for policy in policies {
        for rule in policy.rules() {
            let Rule::Default { args, value, .. } = rule else { continue };
            let name = format!("data.{}", policy.path_of(rule).join("."));
            let used = program.rule_infos.iter().position(|function| !args.is_empty() && function.name == name);
            let Some(function) = used else { continue };
            let found = source::engine().eval_query(format!("[{}]", value.span().text()), false).ok();
            let constant = found.and_then(|found| Some(found.result.first()?.expressions.first()?.value[0].clone()));
            let constant = constant.ok_or_else(|| PolicyProblem::at(rule.span(), "a default must be a constant"))?;
            program.rule_infos[function].default_literal_index = program.add_literal(constant).try_into().ok();
        }
    }
    Ok(())
}

/// A rule whose value is `[deny, needs_approval, allow]`, with `allow` in a list that is empty where it is undefined.
fn entry(policies: &[Policy]) -> String {
    let read = |name: &str| {
        let defined = policies.iter().flat_map(Policy::decisions).any(|head| head.text() == name);
        defined.then(|| format!("data.{PACKAGE}.{name}"))
    };
    let [deny, needs_approval] = [DENY, NEEDS_APPROVAL].map(|name| read(name).unwrap_or_else(|| "set()".to_owned()));
    let allow = read(ALLOW).map_or_else(String::new, |allow| format!("it | it := {allow}"));
    // These only give the compiler their names: `harden` replaces each use of them.
    let stand_ins = "whole_input := input\npairs(value) := value";
    format!("package {OWN_PACKAGE}\nanswer := [{deny}, {needs_approval}, [{allow}]]\n{stand_ins}\n")
}
