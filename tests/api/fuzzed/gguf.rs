//! GGUF files, from loading to generating. An input is a file's header, or else a list of keys.

use llama::quant::TensorType;

use super::{exercise, filler, key_list, scratch, smallest};
use crate::support::tokenizers::{MODELS, WithTokenizer, tokens};
use crate::support::{ARCHITECTURES, Gguf, Tiny};

/// Follows every header: enough for the seeds' tensors.
const WEIGHT_BYTES: usize = 384 << 10;

/// Keys that the tiny models leave out.
const OPTIONAL_KEYS: &str = "\
.attention.key_length 32
.attention.value_length 16
.pooling_type 1
.rope.dimension_count 8
.rope.freq_base 1000.0
.rope.scaling.type yarn
.rope.scaling.factor 4.0
.rope.scaling.original_context_length 8
.classifier.output_labels yes,no,
";

const SMALL_TOKENIZER: &str = "\
tokenizer.ggml.tokens <unk>,<s>,</s>,▁,a,b,ab,<0x0A>,<tool>,
tokenizer.ggml.token_type 2,3,3,1,1,1,1,6,4,
tokenizer.ggml.scores 0,0,0,-1,-2,-3,-4,0,0,
tokenizer.ggml.merges a b,
tokenizer.ggml.add_bos_token true
.vocab_size 9
";

pub fn run(input: &[u8]) -> bool {
    let bytes = match input.starts_with(b"GGUF") {
        true => [input, &filler(WEIGHT_BYTES)].concat(),
        false => key_list::build(&String::from_utf8_lossy(input)).map_or(input.to_vec(), |file| file.bytes()),
    };
    let path = scratch("model.gguf");
    std::fs::write(&path, bytes).unwrap();
    exercise::model_at(&path, input.len())
}

fn header(file: &Gguf) -> Vec<u8> {
    let (mut bytes, padded) = (file.bytes(), |len: usize| len.next_multiple_of(file.alignment));
    let data = file.tensors.iter().fold(0, |end, tensor| padded(end) + tensor.data.len());
    bytes.truncate(bytes.len() - data);
    bytes
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for &architecture in ARCHITECTURES {
        seeds.push(header(&smallest(architecture).gguf()));
        seeds.push(key_list::describe(&smallest(architecture).gguf(), TensorType::F16).into());
        seeds.push(key_list::describe(&Tiny::new(architecture).gguf(), TensorType::Q4_0).into());
    }
    let llama = key_list::describe(&smallest("llama").gguf(), TensorType::Q8_0);
    seeds.push(format!("{llama}{OPTIONAL_KEYS}").into());
    for model in MODELS {
        let tiny = Tiny { n_vocab: tokens(model).len(), n_layer: 1, ..smallest("llama") };
        seeds.push(header(&tiny.gguf().tokenizer(model, "default")));
        if !model.starts_with("plamo") {
            seeds.push(format!("{llama}{SMALL_TOKENIZER}tokenizer.ggml.model {model}\n").into());
        }
    }
    seeds
}
