//! config.json as the family's own code sees it: without a multimodal wrapper, and with what it leaves to defaults.

use serde_json::{Map, Value};

use super::family::{ModelType, class_of};
use super::settings::Settings;
use crate::error::Result;

/// Far above any real model, so that a wrong size is refused before anything is made that large.
const MAX_HEAD_DIM: usize = 1 << 16;
const MAX_LAYERS: usize = 4096;

pub struct HfConfig {
    pub family: &'static ModelType,
    pub head: Head,
    pub is_tied: bool,
    pub n_vocab: usize,
    pub n_layer: usize,
    pub n_ctx: usize,
    pub head_dim: usize,
    settings: Map<String, Value>,
}

/// What becomes of a classifier's tensors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Head {
    /// They score a whole text.
    Usual,
    /// They score each token, as for tagging or for finding an answer.
    PerToken,
    /// sentence-transformers puts its own modules in their place.
    Replaced,
}

impl HfConfig {
    pub fn new(given: Settings, is_pooled: bool) -> Result<Self> {
        let family = ModelType::of(given)?;
        refuse_variants(family, given)?;
        let text = if family.sees_pictures { given.object("text_config")? } else { None };
        let mut all = Settings::new(&(family.defaults)())?.0.clone();
        let is_tied = given.flag("tie_word_embeddings")?.unwrap_or(family.is_gemma());
        all.extend(text.unwrap_or(given).0.clone());
        // The head belongs to the wrapper.
        all.extend(given.value("id2label").map(|labels| ("id2label".to_owned(), labels.clone())));
        let settings = Settings(&all);
        refuse_variants(family, settings)?;

        let even_share =
            settings.required_size("hidden_size")? / settings.required_size("num_attention_heads")?;
        let head_dim = settings.size("head_dim")?.filter(|_| !family.is_encoder()).unwrap_or(even_share);
        ensure!(
            family.is_encoder() || head_dim.is_multiple_of(2) && (2..=MAX_HEAD_DIM).contains(&head_dim),
            "heads cannot have {head_dim} dimensions"
        );
        let n_layer = settings.required_size("num_hidden_layers")?;
        ensure!(n_layer <= MAX_LAYERS, "the model has {n_layer} layers; the limit is {MAX_LAYERS}");
        let class = class_of(given).unwrap_or_default();
        let is_per_token =
            class.ends_with("ForTokenClassification") || class.ends_with("ForQuestionAnswering");
        Ok(Self {
            family,
            head: match (is_pooled, is_per_token) {
                (true, _) => Head::Replaced,
                (_, true) => Head::PerToken,
                _ => Head::Usual,
            },
            is_tied,
            n_vocab: settings.required_size("vocab_size")?,
            n_layer,
            n_ctx: settings.required_size("max_position_embeddings")?,
            head_dim,
            settings: all,
        })
    }

    pub fn settings(&self) -> Settings<'_> {
        Settings(&self.settings)
    }
}

fn refuse_variants(family: &ModelType, settings: Settings) -> Result<()> {
    if settings.value("quantization_config").is_some() {
        return Err(unsupported!(
            "the weights are quantized ('quantization_config'); use a GGUF file instead"
        ));
    }
    if settings.object("per_layer_config")?.is_some_and(|layers| !layers.0.is_empty()) {
        return Err(unsupported!("'per_layer_config' is not supported"));
    }
    match settings.text("position_embedding_type")? {
        Some(kind) if family.is_encoder() && kind != "absolute" => {
            Err(unsupported!("'position_embedding_type' is '{kind}'; only 'absolute' is supported"))
        }
        _ => Ok(()),
    }
}

/// The settings of a multimodal wrapper and of its text model as one object, which is where token ids are looked up.
pub fn flattened(config: Settings) -> Result<Value> {
    let parts = [Some(config), config.object("text_config")?].into_iter().flatten();
    Ok(parts
        .flat_map(|part| part.0.clone())
        .filter(|(_, value)| !value.is_null())
        .collect::<Map<_, _>>()
        .into())
}
