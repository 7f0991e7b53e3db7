//! Which tokens begin, end and separate texts, and whether they are added. The post-processor is believed first,
//! then `tokenizer_config.json`, then `config.json`.

use std::collections::HashMap;

use serde_json::Value as Json;

use super::token_list::TokenList;
use super::{Files, items, set, steps};
use crate::source::{Metadata, Value};

/// Each role's name in the JSON files and in GGUF.
const ROLES: [(&str, &str); 7] = [
    ("bos", "bos"),
    ("eos", "eos"),
    ("unk", "unknown"),
    ("sep", "seperator"),
    ("pad", "padding"),
    ("mask", "mask"),
    ("eot", "eot"),
];
const CONFIGURABLE: [&str; 7] = ["bos", "eos", "unk", "sep", "pad", "cls", "mask"];

#[derive(Default)]
struct Roles<'a> {
    names: HashMap<&'static str, &'a str>,
    added: HashMap<&'static str, bool>,
}

/// A token is given as its text, or as an object that has it.
fn name_in<'a>(file: &'a Json, role: &str) -> Option<&'a str> {
    let token = &file[format!("{role}_token")];
    token.as_str().or(token["content"].as_str()).filter(|name| !name.is_empty())
}

pub fn all_names<'a>(files: &'a Files) -> impl Iterator<Item = &'a str> {
    CONFIGURABLE
        .iter()
        .filter_map(|role| name_in(&files.config, role).or(name_in(&files.special_tokens, role)))
}

pub fn describe(files: &Files, tokens: &TokenList, metadata: &mut Metadata) {
    let roles = Roles::read(files);
    for (role, key) in ROLES {
        if let Some(id) = find_id(role, roles.name(role), files, tokens) {
            set(metadata, &format!("{key}_token_id"), Value::Int(id as i128));
        }
    }
    for role in ["bos", "eos", "sep"] {
        let key = format!("add_{role}_token");
        if let Some(added) = roles.added.get(role).copied().or(files.config[&key].as_bool()) {
            set(metadata, &key, Value::Bool(added));
        }
    }
}

fn find_id(role: &str, name: Option<&str>, files: &Files, tokens: &TokenList) -> Option<usize> {
    let configured = &files.model_config[format!("{role}_token_id")];
    let added = name.and_then(|name| {
        items(&files.tokenizer["added_tokens"]).iter().find(|token| token["content"] == name)
    });
    let id = added.and_then(|token| tokens.checked(&token["id"])).or(tokens.checked(configured));
    if id.is_some() || role != "eos" {
        return id;
    }
    // The converter gives up here, and then generation would never stop.
    let name = name.or(name_in(&files.special_tokens, role));
    name.and_then(|name| tokens.find(name)).or(tokens.checked(&configured[0]))
}

impl<'a> Roles<'a> {
    fn read(files: &'a Files) -> Self {
        let names = CONFIGURABLE.iter().filter_map(|&role| Some((role, name_in(&files.config, role)?)));
        let mut roles = Self { names: names.collect(), ..Self::default() };
        roles.suggest("bos", roles.name("cls"));
        roles.suggest("eos", roles.name("sep"));
        for step in steps(&files.tokenizer["post_processor"]) {
            match step["type"].as_str() {
                Some("ByteLevel") => {
                    for role in ["bos", "eos"] {
                        roles.added.entry(role).or_insert(false);
                    }
                }
                Some("RobertaProcessing") => {
                    roles.added.extend([("bos", true), ("eos", true), ("sep", true)]);
                    roles.suggest("sep", step["sep"][0].as_str());
                }
                Some("TemplateProcessing") => {
                    roles.read_template(items(&step["single"]), items(&step["pair"]))
                }
                _ => {}
            }
        }
        roles
    }

    fn name(&self, role: &str) -> Option<&'a str> {
        self.names.get(role).copied()
    }

    /// Names a role that has no name yet.
    fn suggest(&mut self, role: &'static str, name: Option<&'a str>) {
        self.names.extend(self.name(role).or(name).map(|name| (role, name)));
    }

    fn is_any(&self, name: Option<&str>, roles: [&str; 2]) -> bool {
        name.is_some() && roles.iter().any(|role| self.name(role) == name)
    }

    /// The templates list the special tokens around one text, and around and between two.
    fn read_template(&mut self, single: &'a [Json], pair: &'a [Json]) {
        let special = |part: &'a Json| part["SpecialToken"]["id"].as_str();
        let (opening, closing) = (single.first().and_then(special), single.last().and_then(special));
        if opening.is_some() {
            self.suggest("bos", opening);
            self.suggest("cls", opening);
            self.added.insert("bos", self.is_any(opening, ["bos", "cls"]));
        }
        if let Some(closing) = closing {
            let displaced = self.names.insert("eos", closing).filter(|&eos| eos != closing);
            self.suggest("eot", displaced);
            self.added.insert("eos", true);
        }
        let from_first_text = pair.iter().map(special).skip_while(Option::is_some);
        let between: Vec<_> = from_first_text.skip(1).take_while(Option::is_some).collect();
        // If each text is closed anyway, the first token between two is that closing one.
        let mut separators = between.iter().skip(closing.iter().len());
        if !between.is_empty() {
            let separates = separators.any(|&name| self.is_any(name, ["sep", "eos"]));
            self.added.insert("sep", separates);
            self.suggest("sep", self.name("eos").filter(|_| separates));
        }
    }
}
