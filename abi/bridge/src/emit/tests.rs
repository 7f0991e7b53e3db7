//! Decisions of the generator on small headers. The pytest suite compiles and runs what it writes.

use super::*;

fn bridge(theirs: &str, ours: &str, stock: &[&str]) -> Result<Bridge> {
    let stock = stock.iter().map(|&symbol| symbol.to_owned()).collect();
    let symbols = Symbols { ours: &Names::from(["_Z9llama_cxxv".to_owned()]), stock: Some(&stock) };
    generate(&Header::parse(theirs)?, &Header::parse(ours)?, &symbols)
}

#[track_caller]
fn assert_writes(theirs: &str, ours: &str, code: &str) {
    let source = bridge(theirs, ours, &[]).unwrap().source;
    assert!(source.contains(code), "{source}");
}

#[track_caller]
fn assert_refuses(theirs: &str, ours: &str, cause: &str) {
    let error = bridge(theirs, ours, &[]).err().unwrap();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn parameters_are_paired_by_name_and_then_by_order() {
    let ours = "void llama_f(int a, int b, int c);";
    assert_writes("void llama_f(int c, int x, int y);", ours, "llama_f(p1, p2, p0)");
    assert_refuses("void llama_f(int a, int c);", ours, "llama_f: the header has no parameter `b`");
}

#[test]
fn only_a_number_may_be_left_unused() {
    let ours = "void llama_f(int a);";
    let notes = bridge("void llama_f(int extra, int a);", ours, &[]).unwrap().notes;
    assert_eq!(notes, ["unknown parameter `extra` of llama_f: it has no effect"]);
    assert_refuses("void llama_f(int a, int * out);", ours, "parameter `out` is unknown");
}

#[test]
fn the_form_that_uses_every_parameter_wins() {
    let ours = "void bridge_f(int a); void llama_f(int a, int b);";
    assert_writes("void llama_f(int a, int b);", ours, " llama_f(p0, p1)");
    assert_writes("void llama_f(int a);", ours, " bridge_f(p0)");
}

#[test]
fn a_renamed_function_gets_the_handle_that_it_now_takes() {
    let theirs = "void llama_kv_cache_seq_keep(struct llama_context * ctx);";
    let ours = "void llama_memory_seq_keep(struct llama_memory_i * mem);";
    assert_writes(theirs, ours, "llama_memory_seq_keep((void *) llama_get_memory((void *) p0))");
}

#[test]
fn a_boolean_is_not_a_status() {
    assert_refuses("_Bool llama_f(void);", "int llama_f(void);", "its result: it is `bool` in the header");
}

#[test]
fn a_retired_field_goes_to_the_layer() {
    let theirs =
        "struct llama_a_params { int old, kept; }; void llama_f(const struct llama_a_params * params);";
    let ours = "struct llama_a_params { int kept; }; struct bridge_a_params { struct llama_a_params current; int old; };
        struct llama_a_params lower_a_params(struct bridge_a_params); void llama_f(const struct llama_a_params * params);";
    assert_writes(theirs, ours, "to.old = from.old;\n    to.current.kept = from.kept;");
    assert_writes(theirs, ours, "lower_a_params(in_bridge_a_params(");
}

#[test]
fn an_array_cannot_change_its_elements() {
    let function = "void llama_f(const struct llama_item * items);";
    let [theirs, ours] =
        ["a, added, b", "a, b"].map(|fields| format!("struct llama_item {{ int {fields}; }}; {function}"));
    assert_refuses(&theirs, &ours, "field llama_item.added");
    assert_writes(&ours, &ours, "cannot bridge the offset of llama_item.b");
}

#[test]
fn a_samplers_table_may_be_shorter_but_not_shifted() {
    let table = |entries: &str| {
        format!(
            "typedef void (*f)(void); struct llama_sampler_i {{ f {entries}; }}; void llama_f(struct llama_sampler_i *);"
        )
    };
    let ours = table("apply, free, backend_init, copy_state");
    assert!(bridge(&table("apply, free"), &ours, &[]).is_ok());
    assert!(bridge(&table("apply, free, backend_other"), &ours, &[]).is_ok());
    assert_refuses(&table("apply, added, free"), &ours, "field llama_sampler_i.added");
}

#[test]
fn a_callback_needs_the_same_constants() {
    let header = "enum level { A }; void llama_f(void (*callback)(enum level));";
    assert_writes(header, header, "cannot bridge the value of A");
}

#[test]
fn an_unknown_function_returns_a_failure_of_its_kind() {
    let failure = |declaration: &str| {
        let source = bridge(declaration, "", &[]).unwrap().source;
        source.split("return ").nth(1).unwrap().split(';').next().unwrap().to_owned()
    };
    assert_eq!(failure("int llama_start(void);"), "-1");
    assert_eq!(failure("int llama_n_slots(void);"), "0");
    assert_eq!(failure("enum e { GOOD, SOME_ERROR }; enum e llama_try(void);"), "SOME_ERROR");
}

#[test]
fn mangled_names_are_kept_served_or_unsupported() {
    let stock = ["_Z9llama_cxxv", "_Z7llama_fi", "_Z7llama_gi", "_Z7llama_sB5cxx11v"];
    let Bridge { source, kept, generated, .. } = bridge("", "int llama_f(int a);", &stock).unwrap();
    assert_eq!(kept, Names::from([stock[0].to_owned()]));
    assert!(source.contains("export__Z7llama_fi(signed int p0) {\n    return llama_f(p0);"), "{source}");
    assert!(source.contains("llama_g is unsupported") && !generated.contains(stock[3]));
}
