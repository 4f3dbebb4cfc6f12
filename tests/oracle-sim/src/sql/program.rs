//! CREATE TRIGGER and CREATE PROCEDURE. The body of each is kept as an anonymous block with
//! numbered binds.

use std::ops::Range;

use super::Parser;
use super::ast::{Ddl, Name, Program, Trigger, TriggerInput};
use super::lexer::Token;
use crate::error::Result;

const EVENTS: [(&str, &str); 3] = [
    ("INSERT", "INSERTING"),
    ("UPDATE", "UPDATING"),
    ("DELETE", "DELETING"),
];

impl Parser<'_> {
    pub(super) fn create_trigger(&mut self, replace: bool) -> Result<Ddl> {
        let beginning = self.position;
        let name = self.name()?;
        let is_before = self
            .choose(&[("BEFORE", true), ("AFTER", false)])
            .ok_or_else(|| self.unimplemented())?;
        let mut events = Vec::new();
        let mut update_of = Vec::new();
        while events.is_empty() || self.take("OR") {
            let event = self.choose(&EVENTS.map(|(event, _)| (event, event)));
            events.push(event.ok_or_else(|| self.error(4072, "invalid trigger type"))?);
            update_of.extend(
                self.after("OF", |parser| parser.list(Self::identifier))?
                    .unwrap_or_default(),
            );
        }
        events.sort_by_key(|event| EVENTS.iter().position(|(known, _)| known == event));
        self.expect("ON")?;
        let table = self.name()?;
        let is_for_each_row = self.take("FOR EACH ROW");
        let description = self.text_since(beginning).to_string();

        let mut inputs = Vec::new();
        let mut when_clause = None;
        let mut condition = "1 = 1".to_owned();
        if self.take("WHEN") {
            let start = self.position;
            self.enclosed(Self::expr)?;
            when_clause = Some(self.text_since(start).to_string());
            condition = self.with_numbered_binds(start..self.position, &mut inputs);
        }
        let body = self.position..self.tokens.len() - 1;
        let block = format!(
            "BEGIN IF {condition} THEN {} END IF; END;",
            self.with_numbered_binds(body, &mut inputs)
        );
        if !is_for_each_row && inputs.iter().any(|input| *input != TriggerInput::Event) {
            bail!(
                4082,
                "NEW or OLD references not allowed in table level triggers"
            );
        }
        let program = self.rest_as_program(self.position, block)?;
        let trigger = Trigger {
            name: name.name.clone(),
            is_before,
            is_for_each_row,
            events,
            update_of,
            description,
            condition: when_clause,
            inputs,
            program,
        };
        Ok(Ddl::CreateTrigger {
            name,
            replace,
            table,
            trigger,
        })
    }

    /// The text of these tokens, with a bind for each of the trigger's inputs.
    fn with_numbered_binds(&self, tokens: Range<usize>, inputs: &mut Vec<TriggerInput>) -> String {
        let mut text = String::new();
        let mut at = tokens.start;
        let mut copied = self.tokens[at].1.start;
        while at < tokens.end {
            let Some((input, width, comparison)) = self.trigger_input(at) else {
                at += 1;
                continue;
            };
            if !inputs.contains(&input) {
                inputs.push(input.clone());
            }
            let number = inputs
                .iter()
                .position(|known| *known == input)
                .unwrap_or_default()
                + 1;
            text += &format!(
                "{} :{number} {comparison}",
                &self.sql[copied..self.tokens[at].1.start]
            );
            at += width;
            copied = self.tokens[at - 1].1.end;
        }
        text + &self.sql[copied..self.tokens[tokens.end - 1].1.end]
    }

    /// With how many tokens it has, and the SQL that must follow its bind.
    fn trigger_input(&self, at: usize) -> Option<(TriggerInput, usize, String)> {
        let (Token::Word(word) | Token::Bind(word)) = &self.tokens[at].0 else {
            return None;
        };
        if let Some((event, _)) = EVENTS.iter().find(|(_, test)| test == word) {
            return Some((TriggerInput::Event, 1, format!("= '{event}'")));
        }
        let Name {
            schema: Some(_),
            name: column,
        } = self.name_at(at)?
        else {
            return None;
        };
        match word.as_str() {
            "NEW" => Some((TriggerInput::New(column), 3, String::new())),
            "OLD" => Some((TriggerInput::Old(column), 3, String::new())),
            _ => None,
        }
    }

    fn name_at(&self, at: usize) -> Option<Name> {
        let word = |at: usize| match &self.tokens.get(at)?.0 {
            Token::Word(word) | Token::Quoted(word) | Token::Bind(word) => Some(word.clone()),
            _ => None,
        };
        Some(match word(at + 1).as_deref() {
            Some(".") => Name {
                schema: Some(word(at)?),
                name: word(at + 2)?,
            },
            _ => Name {
                schema: None,
                name: word(at)?,
            },
        })
    }

    /// All parameters are IN.
    pub(super) fn create_procedure(&mut self, replace: bool) -> Result<Ddl> {
        let start = self.position - 1;
        let name = self.name()?;
        let parameter = |parser: &mut Self| {
            let name = parser.identifier()?;
            parser.take("IN");
            let ty = if parser.take("VARCHAR2") {
                "VARCHAR2(32767)".into()
            } else {
                parser.word()?
            };
            Ok(format!("\"{name}\" {ty}"))
        };
        let parameters = if self.at("(") {
            self.enclosed_list(parameter)?
        } else {
            Vec::new()
        };
        if !self.take_any(&["IS", "AS"]) {
            return Err(self.unimplemented());
        }
        let mut block = "DECLARE ".to_owned();
        for (parameter, number) in parameters.iter().zip(1..) {
            block += &format!("{parameter} := :{number}; ");
        }
        block += &self.sql[self.tokens[self.position].1.start..];
        Ok(Ddl::CreateProcedure {
            name,
            replace,
            program: self.rest_as_program(start, block)?,
        })
    }

    fn rest_as_program(&mut self, start: usize, block: String) -> Result<Program> {
        let assigned_binds = super::parse(&block)?.outputs;
        let names = (self.position..self.tokens.len())
            .filter_map(|at| self.name_at(at))
            .collect();
        self.position = self.tokens.len() - 1;
        Ok(Program {
            source: self.text_since(start).into(),
            block,
            assigned_binds,
            names,
        })
    }
}
