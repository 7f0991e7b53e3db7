//! The modules that sentence-transformers puts behind a model.

use std::path::{Component, Path, PathBuf};

use serde_json::{Map, Value as Json};

use super::settings::Settings;
use super::{CONFIG, json, keys, reranker, safetensors, tensors};
use crate::error::{Result, Within};
use crate::kernels::Activation;
use crate::source::{Source, Value, extension};

const PACKAGE: &str = "sentence_transformers";
const MODULES: &str = "modules.json";
const TRANSFORMER: &str = "sentence_bert_config.json";
const WHOLE: &str = "config_sentence_transformers.json";

/// What modules call their inputs and outputs.
const TOKENS: &str = "token_embeddings";
const SENTENCE: &str = "sentence_embedding";
const SCORES: &str = "scores";

/// In the order in which older files join them: each mode, its flag there, and its number in GGUF if it has one.
const POOLING_MODES: [(&str, &str, Option<i128>); 6] = [
    ("cls", "pooling_mode_cls_token", Some(2)),
    ("max", "pooling_mode_max_tokens", None),
    ("mean", "pooling_mode_mean_tokens", Some(MEAN)),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", None),
    ("weightedmean", "pooling_mode_weightedmean_tokens", None),
    ("lasttoken", "pooling_mode_lasttoken", Some(3)),
];
const MEAN: i128 = 1;

/// A folder without `modules.json` has none.
#[derive(Default)]
pub struct Modules {
    /// Each one's class and folder, but for the transformer itself.
    list: Vec<(String, PathBuf)>,
    transformer: Json,
    whole: Json,
}

impl Modules {
    pub fn read(folder: &Path) -> Result<Self> {
        let entries = match json::read_optional(&folder.join(MODULES))? {
            Json::Null => return Ok(Self::default()),
            Json::Array(entries) => entries,
            _ => return Err(invalid!("{MODULES}: not a list")),
        };
        let mut list = Vec::new();
        for entry in &entries {
            let (class, path) =
                (entry["type"].as_str().unwrap_or_default(), entry["path"].as_str().unwrap_or("."));
            let mut parts = Path::new(path).components().filter(|part| *part != Component::CurDir).peekable();
            let is_root = parts.peek().is_none();
            ensure!(
                parts.all(|part| matches!(part, Component::Normal(_))),
                "{MODULES}: '{path}' is not inside the folder"
            );
            // A class of the model's own code may have any name.
            let (package, name) = class.rsplit_once('.').unwrap_or((PACKAGE, class));
            match package.starts_with(PACKAGE).then_some(name) {
                Some("Transformer") if is_root && list.is_empty() => {}
                Some(name @ ("Pooling" | "Dense" | "LayerNorm" | "Normalize" | "Dropout" | "LogitScore")) => {
                    list.push((name.to_owned(), folder.join(path)));
                }
                _ => {
                    return Err(unsupported!("{MODULES}: the module '{class}' at '{path}' is not supported"));
                }
            }
        }
        let (transformer, whole) =
            (json::read_optional(&folder.join(TRANSFORMER))?, json::read_optional(&folder.join(WHOLE))?);
        Ok(Self { list, transformer, whole })
    }

    /// Whether they start from hidden states, and not from what a head gives.
    pub fn take_states(&self) -> bool {
        self.list.iter().any(|(class, _)| class != "LogitScore")
    }

    /// The settings that take the place of those in config.json.
    pub fn overrides(&self) -> Map<String, Json> {
        let given = ["config_args", "config_kwargs"].map(|name| self.transformer[name].as_object());
        given.into_iter().flatten().flat_map(Map::clone).collect()
    }

    pub fn lowers_case(&self) -> bool {
        self.transformer["do_lower_case"] == true
    }

    /// `is_ranked` says that the source has its own classifier of "yes" and "no".
    pub fn describe(&self, is_ranked: bool, source: &mut Source) -> Result<()> {
        let mut pipeline =
            HfPipeline { source, whole: &self.whole, steps: Vec::new(), at: TOKENS.into(), matters: false };
        for (class, folder) in self.list.iter().filter(|(class, _)| !is_ranked || class != "LogitScore") {
            pipeline.add(class, folder).within(|| folder.file_name().unwrap_or_default().display())?;
        }
        pipeline.finish()
    }
}

struct HfPipeline<'a> {
    source: &'a mut Source,
    whole: &'a Json,
    /// As [`extension::PIPELINE`] has them.
    steps: Vec<String>,
    /// The name of the latest result.
    at: String,
    /// Whether it does more than llama.cpp's programs do, which pool and normalize.
    matters: bool,
}

impl HfPipeline<'_> {
    fn add(&mut self, class: &str, folder: &Path) -> Result<()> {
        let json = match class {
            // Hubs do not keep their folders, which used to be empty.
            "Normalize" | "Dropout" => json::read_optional(&folder.join(CONFIG))?,
            _ => json::read(&folder.join(CONFIG))?,
        };
        let none = Map::new();
        let settings = if json.is_null() { Settings(&none) } else { Settings::new(&json)? };
        let input =
            settings.text("module_input_name")?.unwrap_or(if class == "Pooling" { TOKENS } else { SENTENCE });
        let output =
            settings.text("module_output_name")?.unwrap_or(if class == "Pooling" { SENTENCE } else { input });
        let step = match class {
            "Dropout" => return Ok(()),
            "LogitScore" => {
                let yes =
                    settings.count("true_token_id")?.ok_or_else(|| invalid!("'true_token_id' is missing"))?;
                return reranker::describe_logit_score(yes, settings.count("false_token_id")?, self.source);
            }
            // It finds nothing to work on.
            "Normalize" if self.at == TOKENS && input == SENTENCE => return Ok(()),
            _ if input != self.at => {
                return Err(unsupported!("it takes '{input}', but follows '{}'", self.at));
            }
            "Pooling" => self.pooling(settings)?,
            "Normalize" => "normalize".into(),
            "LayerNorm" => self.add_tensors(folder, "norm").map(|()| "layer_norm".into())?,
            _ => self.dense(settings, folder)?,
        };
        self.matters |= input == TOKENS && class != "Pooling";
        self.at = output.into();
        self.steps.push(step);
        Ok(())
    }

    fn pooling(&mut self, settings: Settings) -> Result<String> {
        let mut modes = match settings.value("pooling_mode") {
            Some(Json::String(mode)) => vec![mode.as_str()],
            Some(_) => settings.list("pooling_mode", "names", Json::as_str)?.unwrap_or_default(),
            None => {
                let flagged = POOLING_MODES
                    .iter()
                    .filter(|(_, flag, _)| settings.value(flag) == Some(&Json::Bool(true)));
                flagged.map(|&(mode, ..)| mode).collect()
            }
        };
        if modes.is_empty() {
            modes.push("mean");
        }
        let number = |mode: &&str| {
            let known = POOLING_MODES.iter().find(|(known, ..)| known == mode);
            known.map(|&(.., number)| number).ok_or_else(|| unsupported!("unknown 'pooling_mode' '{mode}'"))
        };
        let numbers = modes.iter().map(number).collect::<Result<Vec<_>>>()?;
        let own = if let [only] = numbers[..] { only } else { None };
        self.matters |= own.is_none();
        self.source.set_key("pooling_type", Value::Int(own.unwrap_or(MEAN)))?;

        let prompts =
            self.whole["prompts"].as_object().into_iter().flat_map(Map::values).filter_map(Json::as_str);
        let prompts: Vec<_> = prompts.filter(|prompt| !prompt.is_empty()).collect();
        if settings.flag("include_prompt")? == Some(false) && !prompts.is_empty() {
            self.source.set_guarded_key(extension::UNPOOLED_PROMPTS, Value::texts(prompts))?;
        }
        Ok(format!("pool {}", modes.join(" ")))
    }

    fn dense(&mut self, settings: Settings, folder: &Path) -> Result<String> {
        let class = settings.text("activation_function")?.unwrap_or("torch.nn.Tanh");
        let name = class.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
        if !class.starts_with("torch.") || Activation::named(&name).is_none() {
            return Err(unsupported!("'activation_function' is '{class}', which is not supported"));
        }
        self.add_tensors(folder, "linear")?;
        if settings.text("module_output_name")? == Some(SCORES) {
            keys::describe_labels(settings.required_size("out_features")?, |_| None, self.source)?;
        }
        Ok(format!("dense {name}{}", if settings.is_on("use_residual")? { " residual" } else { "" }))
    }

    /// `own` is what the module calls its main part.
    fn add_tensors(&mut self, folder: &Path, own: &str) -> Result<()> {
        self.matters = true;
        for stored in safetensors::read_all(folder, &[], &mut self.source.stores)? {
            let part =
                stored.name.strip_prefix(own).and_then(|rest| rest.strip_prefix('.')).unwrap_or(&stored.name);
            self.source.insert(tensors::plain(format!("pipeline.{}.{part}", self.steps.len()), &stored)?)?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        ensure!([TOKENS, SENTENCE, SCORES].contains(&&*self.at), "{MODULES}: nothing reads '{}'", self.at);
        if let (Some(whole), SENTENCE) = (self.whole.as_object(), &*self.at)
            && let Some(width) = Settings(whole).size("truncate_dim").within(|| WHOLE)?
        {
            self.matters = true;
            self.steps.push(format!("truncate {width}"));
        }
        if self.steps.is_empty() {
            return Ok(());
        }
        self.source.set_key_guarded_if(self.matters, extension::PIPELINE, Value::texts(self.steps))
    }
}
