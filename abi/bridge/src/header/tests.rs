use super::*;

fn parse(text: &str) -> Header {
    Header::parse(text).unwrap()
}

fn signature(header: &Header, name: &str) -> String {
    Type::Function(Box::new(header.functions[name].clone())).to_string()
}

#[test]
fn typedefs_attributes_and_callbacks_are_resolved() {
    let header = parse(
        r#"typedef unsigned long size_t; typedef _Bool (*callback)(float, void *);
        struct llama_model * llama_load(const char * const paths[], size_t n, callback progress)
            __attribute__((deprecated("use \"another\"; (or none")));
        void llama_stop(void);"#,
    );
    assert_eq!(
        signature(&header, "llama_load"),
        "struct llama_model * (signed char * *, unsigned long, bool (float, void *) *)"
    );
    assert_eq!(signature(&header, "llama_stop"), "void ()");
}

#[test]
fn members_of_unnamed_unions_count_as_fields() {
    let header =
        parse("typedef struct { int a, *b; union { double c; char d[2][3]; }; int e : 1; } llama_x;");
    let fields = header.records["llama_x"].fields.iter().map(|field| format!("{}: {}", field.name, field.ty));
    let unknown = format!("e: {}", Type::Unknown);
    assert_eq!(
        fields.collect::<Vec<_>>(),
        ["a: signed int", "b: signed int *", "c: double", "d: signed char[][]", &unknown]
    );
}

#[test]
fn constants_are_listed_whatever_their_values() {
    assert_eq!(parse("enum e { A = (1 << 2), B, C = f(1, 2), };").enums["e"], ["A", "B", "C"]);
}

#[test]
fn other_names_are_exported_only_from_llama_h() {
    let header = parse(
        "# 1 \"/x/ggml.h\" 1\nvoid ggml_a(void);\n# 9 \"/x/llama.h\" 2\nvoid vendor_b(void);\n\
         static inline int llama_c(void) { return 1; }\nvoid llama_d(void);",
    );
    assert_eq!(header.functions.keys().collect::<Vec<_>>(), ["llama_d", "vendor_b"]);
}

#[test]
fn what_cannot_be_read_is_an_error_that_names_its_place() {
    let error = Header::parse("# 7 \"/x/llama.h\"\nint llama_odd(int a = 1);").unwrap_err();
    assert!(error.contains("\"/x/llama.h\" line 7"), "{error}");
}

#[test]
fn renaming_leaves_literals_alone() {
    assert_eq!(rename_words("# 1 \"a b\"\na 1u 'a' b;", str::to_uppercase), "# 1 \"a b\"\nA 1u 'a' B;");
}
