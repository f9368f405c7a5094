//! Rewrites a compiled program where regorus's virtual machine would answer otherwise than OPA.
//!
//! Left alone, the machine treats an error or a conflict as a rule that did not match, carries on past an undefined
//! value, and skips an `else` after a loop. Each of those can silence a `deny`. The table in `tests/guardian/rego.txt`
//! has a row for each rewrite.

use std::collections::HashSet;

use regorus::{
    Value,
    rvm::{
        Instruction::{self, *},
        Program,
        instructions::{BuiltinCallParams, FunctionCallParams, GuardMode, LiteralOrRegister},
        program::{BuiltinInfo, RuleInfo, RuleType},
    },
};

use super::{
    WALK, WHOLE_INPUT,
    functions::{self, AGREE, REACH_HISTORY},
};

/// Where every rule keeps its value.
const RESULT: u8 = 0;
/// The registers that each rule gains, after its own.
const SPARE_REGISTERS: u8 = 3;

/// The hardened program, or the instruction that cannot be made safe and why.
pub fn harden(old: &Program) -> Result<Program, (usize, String)> {
    let mut new = old.clone();
    new.instructions.clear();
    new.instruction_spans.clear();
    new.builtin_info_table.clear();
    new.resolved_builtins.clear();
    let mut writer = Writer { old, new, at: 0, rule: None, calls: Vec::new() };
    let mut moved = Vec::new();
    for at in 0..old.instructions.len() {
        moved.push(writer.new.instructions.len());
        writer.at = at;
        writer.rewrite().map_err(|message| (at, message))?;
        if writer.new.instructions.len() >= Program::MAX_INSTRUCTIONS {
            let limit = Program::MAX_INSTRUCTIONS;
            return Err((
                at,
                format!("the policies pass the limit of {limit} instructions; move lists into data.json"),
            ));
        }
    }
    check_recursion(writer.calls)?;
    let mut new = writer.new;
    moved.push(new.instructions.len());
    relocate(&mut new, &moved);
    for rule in &mut new.rule_infos {
        rule.num_registers = rule.num_registers.saturating_add(SPARE_REGISTERS);
        // Whether an error denies must not depend on the order of a rule's definitions, or on the names of their files.
        rule.early_exit_on_first_success = false;
    }
    new.max_rule_window_size = new.max_rule_window_size.saturating_add(SPARE_REGISTERS);
    Ok(new)
}

/// regorus finds only some cycles. Here calls to or from the end of a chain are dropped until only cycles are left.
fn check_recursion(mut calls: Vec<(usize, &str, &str)>) -> Result<(), (usize, String)> {
    while let Some(&(at, _, name)) = calls.first() {
        let (callers, called): (HashSet<_>, HashSet<_>) = calls.iter().map(|(_, from, to)| (*from, *to)).unzip();
        let before = calls.len();
        calls.retain(|(_, from, to)| called.contains(from) && callers.contains(to));
        if calls.len() == before {
            return Err((at, format!("{name} depends on itself, which Rego does not allow")));
        }
    }
    Ok(())
}

/// Points every jump at the place that its target has `moved` to.
fn relocate(program: &mut Program, moved: &[usize]) {
    let follow = |targets: [&mut u16; 2]| targets.map(|target| *target = moved[usize::from(*target)] as u16);
    for instruction in &mut program.instructions {
        match instruction {
            LoopNext { body_start, loop_end } => _ = follow([body_start, loop_end]),
            // This one names the last instruction to skip.
            AnyOfNext { end_pc, .. } => *end_pc = moved[usize::from(*end_pc) + 1] as u16 - 1,
            _ => {}
        }
    }
    for params in &mut program.instruction_data.loop_params {
        follow([&mut params.body_start, &mut params.loop_end]);
    }
    for params in &mut program.instruction_data.comprehension_begin_params {
        follow([&mut params.body_start, &mut params.comprehension_end]);
    }
    for rule in &mut program.rule_infos {
        let bodies = regorus::Rc::make_mut(&mut rule.definitions).iter_mut().flatten();
        for start in bodies.chain(rule.destructuring_blocks.iter_mut().flatten()) {
            *start = moved[*start as usize] as u32;
        }
    }
}

struct Writer<'a> {
    old: &'a Program,
    new: Program,
    /// The old instruction that is being rewritten.
    at: usize,
    /// The rule whose body that is in.
    rule: Option<&'a RuleInfo>,
    /// Each instruction that calls a rule, with the names of the caller and the called.
    calls: Vec<(usize, &'a str, &'a str)>,
}

impl Writer<'_> {
    fn rewrite(&mut self) -> Result<(), String> {
        let data = &self.old.instruction_data;
        let instruction = self.old.instructions[self.at];
        let single_valued = self.rule.is_some_and(|rule| rule.rule_type == RuleType::Complete);
        match instruction {
            RuleInit { rule_index, .. } => self.begin_body(instruction, rule_index),
            // Loaded at the start of the body instead: the first use may be in a loop that never runs.
            LoadInput { .. } | LoadData { .. } if self.rule.is_some() => {}
            RuleReturn {} => {
                if single_valued {
                    // A body whose loop found nothing must fail, or its `else` is never tried.
                    self.defined(&[self.spare()?.yielded]);
                }
                self.emit(instruction);
                self.rule = None;
            }
            Move { dest: RESULT, src } if single_valued => {
                self.defined(&[src]);
                self.agree(RESULT, src)?;
                self.emit(LoadTrue { dest: self.spare()?.yielded });
                self.emit(instruction);
            }
            ObjectSet { obj, key, value } => self.insert(instruction, obj, key, value)?,
            ComprehensionYield { value_reg, key_reg: Some(key) } => {
                let inside = |start: u16, end: u16| (usize::from(start)..usize::from(end)).contains(&self.at);
                let own =
                    data.comprehension_begin_params.iter().rfind(|it| inside(it.body_start, it.comprehension_end));
                self.insert(instruction, own.ok_or("a comprehension has no start")?.result_reg, key, value_reg)?;
            }

            Add { dest, left, right } => self.call("+", dest, &[left, right])?,
            Sub { dest, left, right } => self.call("-", dest, &[left, right])?,
            Mul { dest, left, right } => self.call("*", dest, &[left, right])?,
            Div { dest, left, right } => self.call("/", dest, &[left, right])?,
            Mod { dest, left, right } => self.call("%", dest, &[left, right])?,
            Lt { dest, left, right } => self.call("<", dest, &[left, right])?,
            Le { dest, left, right } => self.call("<=", dest, &[left, right])?,
            Gt { dest, left, right } => self.call(">", dest, &[left, right])?,
            Ge { dest, left, right } => self.call(">=", dest, &[left, right])?,
            BuiltinCall { params_index } => {
                let params = &data.builtin_call_params[usize::from(params_index)];
                let function = &self.old.builtin_info_table[usize::from(params.builtin_index)];
                arity(&function.name, function.num_args.into(), params.arg_count())?;
                self.call(&function.name, params.dest, params.arg_registers())?;
            }
            FunctionCall { params_index }
                if let params = &data.function_call_params[usize::from(params_index)]
                    && self.is_named(params.func_rule_index, WALK) =>
            {
                arity("walk", 1, params.arg_count())?;
                self.call("walk", params.dest, params.arg_registers())?;
            }
            CallRule { dest, rule_index } if self.is_named(rule_index, WHOLE_INPUT) => {
                self.emit(LoadInput { dest });
                self.call(REACH_HISTORY, dest, &[dest])?;
            }
            FunctionCall { params_index } => {
                let params = &data.function_call_params[usize::from(params_index)];
                self.check_call(params.func_rule_index, params.arg_count())?;
                self.after_defined(instruction, params.arg_registers());
                self.defined_unless_negated(params.dest);
            }
            CallRule { dest, rule_index } => {
                self.check_call(rule_index, 0)?;
                // Called as a function, a rule keeps its value from one definition to the next, for `agree` to see.
                let params = FunctionCallParams { func_rule_index: rule_index, dest, num_args: 0, args: [0; 8] };
                let params_index = self.new.add_function_call_params(params);
                self.emit(FunctionCall { params_index });
            }

            // An undefined operand fails the whole statement, even under `not`.
            Move { src: operand, .. } | Index { key: operand, .. } => self.after_defined(instruction, &[operand]),
            Ne { left, right, .. } | Contains { collection: left, value: right, .. } => {
                self.after_defined(instruction, &[left, right]);
            }
            ChainedIndex { params_index } => {
                for step in &data.chained_index_params[usize::from(params_index)].path_components {
                    if let LiteralOrRegister::Register(key) = step {
                        self.defined(&[*key]);
                    }
                }
                self.emit(instruction);
            }
            // It measures what an array pattern is matched with, and would measure an object too.
            Count { collection, .. } if self.rule.is_some() => {
                let register = self.spare()?.scratch;
                self.call("is_array", register, &[collection])?;
                self.emit(Guard { register, mode: GuardMode::Condition });
                self.emit(instruction);
            }
            ArrayCreate { params_index } => {
                self.build(instruction, data.array_create_params[usize::from(params_index)].dest)
            }
            SetCreate { params_index } => {
                self.build(instruction, data.set_create_params[usize::from(params_index)].dest)
            }
            ObjectCreate { params_index } => {
                self.build(instruction, data.object_create_params[usize::from(params_index)].dest)
            }

            VirtualDataDocumentLookup { .. } | HostAwait { .. } => {
                return Err("a package cannot be read whole or by a computed name; name one of its rules".to_owned());
            }
            _ => self.emit(instruction),
        }
        Ok(())
    }

    fn is_named(&self, rule_index: u16, name: &str) -> bool {
        self.old.rule_infos[usize::from(rule_index)].name == name
    }

    fn begin_body(&mut self, instruction: Instruction, rule_index: u16) {
        let rule = &self.old.rule_infos[usize::from(rule_index)];
        self.rule = Some(rule);
        // For a rule with a single value, it would only forget what an earlier definition gave.
        if rule.rule_type != RuleType::Complete {
            self.emit(instruction);
        }
        let body = self.old.instructions[self.at..].iter().take_while(|next| !matches!(next, RuleReturn {}));
        body.filter(|next| matches!(next, LoadInput { .. } | LoadData { .. })).for_each(|load| self.emit(*load));
    }

    fn spare(&self) -> Result<Spare, String> {
        let first = self.rule.ok_or("a function's parameters must be variables or constants")?.num_registers;
        first.checked_add(SPARE_REGISTERS).ok_or("the rule is too long; split it into smaller ones")?;
        Ok(Spare { function: first, scratch: first + 1, yielded: first + 2 })
    }

    fn emit(&mut self, instruction: Instruction) {
        self.new.add_instruction(instruction, self.old.get_instruction_span(self.at).cloned());
    }

    fn defined(&mut self, registers: &[u8]) {
        registers.iter().for_each(|&register| self.emit(Guard { register, mode: GuardMode::NotUndefined }));
    }

    fn after_defined(&mut self, instruction: Instruction, operands: &[u8]) {
        self.defined(operands);
        self.emit(instruction);
    }

    fn build(&mut self, instruction: Instruction, dest: u8) {
        self.emit(instruction);
        self.defined(&[dest]);
    }

    /// `not f(x)` holds where `f` is undefined, but `not f(x) == 1` does not.
    fn defined_unless_negated(&mut self, result: u8) {
        if !matches!(self.old.instructions[self.at + 1], Not { operand, .. } if operand == result) {
            self.defined(&[result]);
        }
    }

    fn call(&mut self, name: &str, dest: u8, operands: &[u8]) -> Result<(), String> {
        self.defined(operands);
        self.call_if_defined(name, dest, operands)?;
        if functions::may_be_undefined(name) {
            self.defined_unless_negated(dest);
        }
        Ok(())
    }

    /// Calls a function through [`functions::call`], which takes the function's number first.
    fn call_if_defined(&mut self, name: &str, dest: u8, operands: &[u8]) -> Result<(), String> {
        let number = functions::number(name).ok_or_else(|| format!("the function {name} is not available here"))?;
        let literal_idx = u16::try_from(self.new.add_literal(Value::from(number))).map_err(|_| "too many constants")?;
        let mut args = [self.spare()?.function; 8];
        args[1..=operands.len()].copy_from_slice(operands);
        let num_args = operands.len() as u8 + 1;
        let known = self.new.builtin_info_table.iter().position(|function| function.name == name);
        let builtin_index = known.map(|index| index as u16).unwrap_or_else(|| {
            self.new.resolved_builtins.push((functions::call, num_args));
            self.new.add_builtin_info(BuiltinInfo { name: name.to_owned(), num_args: num_args.into() })
        });
        let params_index = self.new.add_builtin_call_params(BuiltinCallParams { dest, builtin_index, num_args, args });
        self.emit(Load { dest: args[0], literal_idx });
        self.emit(BuiltinCall { params_index });
        Ok(())
    }

    /// Ends the evaluation if there is an `earlier` value and `value` is another.
    fn agree(&mut self, earlier: u8, value: u8) -> Result<(), String> {
        self.call_if_defined(AGREE, self.spare()?.scratch, &[earlier, value])
    }

    fn insert(&mut self, instruction: Instruction, object: u8, key: u8, value: u8) -> Result<(), String> {
        let earlier = self.spare()?.scratch;
        self.emit(Index { dest: earlier, container: object, key });
        self.agree(earlier, value)?;
        self.emit(instruction);
        Ok(())
    }

    fn check_call(&mut self, rule_index: u16, given: usize) -> Result<(), String> {
        let rule = &self.old.rule_infos[usize::from(rule_index)];
        self.calls.extend(self.rule.map(|caller| (self.at, caller.name.as_str(), rule.name.as_str())));
        arity(&rule.name, rule.function_info.as_ref().map_or(0, |function| function.param_names.len()), given)
    }
}

struct Spare {
    /// The number of the function about to be called.
    function: u8,
    scratch: u8,
    /// Defined once the current body has given a value.
    yielded: u8,
}

fn arity(name: &str, takes: usize, given: usize) -> Result<(), String> {
    if takes == given { Ok(()) } else { Err(format!("{name} takes {takes} argument(s), and is given {given}")) }
}
