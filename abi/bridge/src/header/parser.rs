//! Turns lang-c's syntax tree into a [`Header`].

use lang_c::ast::{
    Declaration, DeclarationSpecifier, Declarator, DeclaratorKind, DerivedDeclarator, Ellipsis, EnumType,
    FunctionDeclarator, PointerQualifier, SpecifierQualifier, StorageClassSpecifier, StructDeclaration,
    StructField, StructKind, StructType, TypeQualifier, TypeSpecifier,
};
use lang_c::span::Node;

use super::{Header, Named, Record, Signature, Type, Width};

/// Starts the made-up tag of a struct or enum that has none.
const UNNAMED: char = '#';

/// What stands before the names of a declaration.
#[derive(Clone)]
struct Base {
    ty: Type,
    constant: bool,
}

fn nodes<T>(list: &[Node<T>]) -> impl Iterator<Item = &T> + Clone {
    list.iter().map(|item| &item.node)
}

impl Header {
    /// `is_wanted` chooses functions by name.
    pub(super) fn declare(&mut self, declaration: &Declaration, is_wanted: impl Fn(&str) -> bool) {
        let has_class = |class| {
            nodes(&declaration.specifiers)
                .any(|word| matches!(word, DeclarationSpecifier::StorageClass(found) if found.node == class))
        };
        let base = self.base(nodes(&declaration.specifiers));
        for item in nodes(&declaration.declarators) {
            let Named { name, ty } = self.declarator(base.clone(), Some(&item.declarator));
            if has_class(StorageClassSpecifier::Typedef) {
                self.define(name, ty);
            } else if let Type::Function(signature) = ty
                && !has_class(StorageClassSpecifier::Static)
                && is_wanted(&name)
            {
                self.functions.insert(name, *signature);
            }
        }
    }

    fn define(&mut self, name: String, ty: Type) {
        let Header { records, enums, typedefs, .. } = self;
        let ty = match ty {
            Type::Record(tag) if tag.starts_with(UNNAMED) => {
                records.insert(name.clone(), Record { keyword: "", ..records[&tag].clone() });
                Type::Record(name.clone())
            }
            Type::Enum(tag) if tag.starts_with(UNNAMED) => {
                enums.insert(name.clone(), enums[&tag].clone());
                Type::Enum(name.clone())
            }
            ty => ty,
        };
        typedefs.insert(name, ty);
    }

    fn base<'a>(&mut self, specifiers: impl Iterator<Item = &'a DeclarationSpecifier>) -> Base {
        let (mut types, mut constant) = (Vec::new(), false);
        for specifier in specifiers {
            match specifier {
                DeclarationSpecifier::TypeSpecifier(ty) => types.push(&ty.node),
                DeclarationSpecifier::TypeQualifier(word) => constant |= word.node == TypeQualifier::Const,
                _ => (),
            }
        }
        let ty = match types[..] {
            [TypeSpecifier::Struct(record)] => self.record(&record.node),
            [TypeSpecifier::Enum(enumeration)] => self.enumeration(&enumeration.node),
            [TypeSpecifier::TypedefName(name)] => {
                self.typedefs.get(&name.node.name).cloned().unwrap_or(Type::Unknown)
            }
            [TypeSpecifier::Void] => Type::Void,
            [TypeSpecifier::Bool] => Type::Bool,
            [TypeSpecifier::Float] => Type::Float,
            [TypeSpecifier::Double] => Type::Double,
            _ => integer(&types),
        };
        Base { ty, constant }
    }

    fn made_up_tag(&self) -> String {
        format!("{UNNAMED}{}", self.records.len() + self.enums.len())
    }

    fn record(&mut self, record: &StructType) -> Type {
        let fields = record.declarations.as_ref().map(|members| {
            let fields = nodes(members).flat_map(|member| match member {
                StructDeclaration::Field(field) => self.fields(&field.node),
                StructDeclaration::StaticAssert(_) => Vec::new(),
            });
            fields.collect()
        });
        let tag = record.identifier.as_ref().map_or_else(|| self.made_up_tag(), |tag| tag.node.name.clone());
        let keyword = if record.kind.node == StructKind::Union { "union" } else { "struct" };
        self.records.extend(fields.map(|fields| (tag.clone(), Record { keyword, fields })));
        Type::Record(tag)
    }

    fn fields(&mut self, member: &StructField) -> Vec<Named> {
        let specifier = |word: &SpecifierQualifier| match word.clone() {
            SpecifierQualifier::TypeSpecifier(ty) => DeclarationSpecifier::TypeSpecifier(ty),
            SpecifierQualifier::TypeQualifier(word) => DeclarationSpecifier::TypeQualifier(word),
            SpecifierQualifier::Extension(list) => DeclarationSpecifier::Extension(list),
        };
        let base = self.base(nodes(&member.specifiers).map(specifier).collect::<Vec<_>>().iter());
        if let (Type::Record(tag), []) = (&base.ty, &member.declarators[..]) {
            return self.records.get(tag).map(|record| record.fields.clone()).unwrap_or_default();
        }
        let fields = nodes(&member.declarators).map(|field| {
            let Named { name, ty } = self.declarator(base.clone(), field.declarator.as_ref());
            Named { name, ty: if field.bit_width.is_some() { Type::Unknown } else { ty } }
        });
        fields.filter(|field| !field.name.is_empty()).collect()
    }

    fn enumeration(&mut self, EnumType { identifier, enumerators }: &EnumType) -> Type {
        let tag = identifier.as_ref().map_or_else(|| self.made_up_tag(), |tag| tag.node.name.clone());
        if !enumerators.is_empty() {
            let constants = nodes(enumerators).map(|constant| constant.identifier.node.name.clone());
            self.enums.insert(tag.clone(), constants.collect());
        }
        Type::Enum(tag)
    }

    fn declarator(
        &mut self,
        Base { mut ty, mut constant }: Base,
        declarator: Option<&Node<Declarator>>,
    ) -> Named {
        let Some(Node { node: Declarator { kind, derived, .. }, .. }) = declarator else {
            return Named { name: String::new(), ty };
        };
        // Stars bind from the left, and then brackets from the right.
        let (stars, brackets): (Vec<_>, Vec<_>) =
            nodes(derived).partition(|step| matches!(step, DerivedDeclarator::Pointer(_)));
        for step in stars.into_iter().chain(brackets.into_iter().rev()) {
            (ty, constant) = match step {
                DerivedDeclarator::Pointer(words) => {
                    (Type::pointer(ty, constant), nodes(words).any(is_const))
                }
                DerivedDeclarator::Array(_) => (Type::Array(Box::new(ty)), constant),
                DerivedDeclarator::Function(function) => {
                    (returning(ty, self.parameters(&function.node)), false)
                }
                DerivedDeclarator::KRFunction(_) => (returning(ty, Vec::new()), false),
                DerivedDeclarator::Block(_) => (Type::Unknown, false),
            };
        }
        match &kind.node {
            DeclaratorKind::Abstract => Named { name: String::new(), ty },
            DeclaratorKind::Identifier(name) => Named { name: name.node.name.clone(), ty },
            DeclaratorKind::Declarator(inner) => self.declarator(Base { ty, constant }, Some(inner)),
        }
    }

    fn parameters(&mut self, function: &FunctionDeclarator) -> Vec<Named> {
        let named = nodes(&function.parameters).filter_map(|parameter| {
            let base = self.base(nodes(&parameter.specifiers));
            let Named { name, ty } = self.declarator(base.clone(), parameter.declarator.as_ref());
            let ty = match ty {
                Type::Void => return None,
                Type::Array(element) => Type::pointer(*element, base.constant),
                Type::Function(_) => Type::pointer(ty, false),
                ty => ty,
            };
            Some(Named { name, ty })
        });
        let rest = Named { name: "...".to_owned(), ty: Type::Unknown };
        named.chain((function.ellipsis == Ellipsis::Some).then_some(rest)).collect()
    }
}

fn is_const(word: &PointerQualifier) -> bool {
    matches!(word, PointerQualifier::TypeQualifier(word) if word.node == TypeQualifier::Const)
}

fn returning(result: Type, parameters: Vec<Named>) -> Type {
    Type::Function(Box::new(Signature { result, parameters }))
}

fn integer(keywords: &[&TypeSpecifier]) -> Type {
    let (mut width, mut signed) = (Width::Int, true);
    for keyword in keywords {
        match keyword {
            TypeSpecifier::Char => width = Width::Char,
            TypeSpecifier::Short => width = Width::Short,
            TypeSpecifier::Long => width = if width == Width::Long { Width::LongLong } else { Width::Long },
            TypeSpecifier::Unsigned => signed = false,
            TypeSpecifier::Int | TypeSpecifier::Signed => (),
            _ => return Type::Unknown,
        }
    }
    Type::Integer { width, signed }
}
