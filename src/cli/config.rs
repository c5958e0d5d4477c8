//! The configuration file. Its keys are the long flags, and its values become their defaults, so the environment and
//! the command line both override it.

use std::fs;
use std::path::{Path, PathBuf};

use clap::{Command, Parser};
use toml::de::{DeTable, DeValue};

use super::Failure;
use crate::admin::decode_text;

const FLAG: &str = "config";

pub fn parse<T: Parser>() -> Result<T, Failure> {
    let first_look = T::command().ignore_errors(true).try_get_matches();
    let serving = first_look.ok().filter(|matches| matches.subcommand().is_none());
    let command = match serving.and_then(|matches| matches.get_one::<PathBuf>(FLAG).cloned()) {
        Some(path) => {
            let bytes = fs::read(&path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
            let text = decode_text(&bytes).ok_or_else(|| format!("{path:?} is not UTF-8"))?;
            with_defaults(T::command(), &text, &path)?
        }
        None => T::command(),
    };
    Ok(T::from_arg_matches(&command.get_matches())?)
}

fn with_defaults(mut command: Command, text: &str, path: &Path) -> Result<Command, Failure> {
    let at = |offset: usize| format!("{}:{}", path.display(), text[..offset].matches('\n').count() + 1);
    // The error's own text would quote the line, which may hold a password.
    let table = DeTable::parse(text)
        .map_err(|error| format!("{}: {}", at(error.span().map_or(0, |span| span.start)), error.message()))?;
    let mut seen = Vec::new();
    for (key, value) in table.get_ref() {
        let (at, name) = (at(key.span().start), key.get_ref().replace('_', "-"));
        let known = command.get_arguments().find(|argument| argument.get_long() == Some(&name) && name != FLAG);
        let argument = known.ok_or_else(|| format!("{at}: unknown key {:?}", key.get_ref()))?;
        if seen.contains(&name) {
            return Err(format!("{at}: {name} is set twice").into());
        }
        seen.push(name.clone());
        let value = match value.get_ref() {
            DeValue::Array(items) if argument.get_value_delimiter().is_some() => {
                let words = items.iter().map(|item| item.get_ref().as_str()).collect::<Option<Vec<_>>>();
                words.ok_or_else(|| format!("{at}: {name} takes a list of strings"))?.join(",")
            }
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) => number.to_string(),
            DeValue::Boolean(flag) => flag.to_string(),
            other => {
                return Err(
                    format!("{at}: {name} takes a string, an integer or a boolean, not {}", other.type_str()).into()
                );
            }
        };
        let alone = clap::Arg::new("value").value_parser(argument.get_value_parser().clone()).allow_hyphen_values(true);
        if let Err(error) = Command::new("leveret").arg(alone).try_get_matches_from(["leveret", "--", &value]) {
            let error = error.to_string().replace("[value]", &name);
            return Err(format!(
                "{at}: {}",
                error.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default()
            )
            .into());
        }
        let (id, is_shown) = (argument.get_id().clone(), argument.get_action().takes_values());
        command = command.mut_arg(id, |argument| argument.default_value(value).hide_default_value(is_shown));
    }
    Ok(command)
}
