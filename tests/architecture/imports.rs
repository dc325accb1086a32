//! Reads the crate's source, and finds the file that defines each thing that a file names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Item, Token, UseTree};

/// A path from the top of the crate, such as `["root", "walk"]`.
pub type Name = Vec<String>;

#[derive(Default)]
struct Module {
    /// The module whose file holds this one: itself, unless it is written inline.
    file: Name,
    /// What each `use` stands for. Under `cfg`, one name can stand for several things.
    aliases: Vec<(String, Name)>,
    /// Private imports, and the paths in its code. To re-export a thing is not to use it.
    uses: Vec<Name>,
    /// Each attribute that lifts the ban of `.clippy.toml`: whether it is an `expect` on one item.
    exceptions: Vec<bool>,
}

#[derive(Default)]
pub struct Source(BTreeMap<Name, Module>);

impl Source {
    /// Every module that `src/lib.rs` leads to, for all systems and features, less the tests.
    pub fn read(src: &Path) -> Self {
        let mut source = Self::default();
        let top = parse(&src.join("lib.rs"));
        source.add(src, Name::new(), Name::new(), &top.attrs, &top.items);
        source
    }

    fn add(&mut self, src: &Path, name: Name, file: Name, attrs: &[Attribute], items: &[Item]) {
        let exceptions = attrs.iter().filter(|it| lifts_the_ban(it)).map(|_| false).collect();
        let mut module = Module { file: file.clone(), exceptions, ..Module::default() };
        for item in items {
            match item {
                Item::Mod(child) if is_for_tests(&child.attrs) => {}
                Item::Mod(child) => {
                    let name = [&name[..], &[child.ident.to_string()]].concat();
                    if let Some((_, items)) = &child.content {
                        self.add(src, name, file.clone(), &child.attrs, items);
                    } else {
                        let folder = src.join(name.join("/"));
                        let paths = [folder.with_extension("rs"), folder.join("mod.rs")];
                        let path = paths.iter().find(|path| path.exists());
                        let parsed = parse(path.unwrap_or_else(|| panic!("no file for {name:?}")));
                        let attrs = [&child.attrs[..], &parsed.attrs].concat();
                        self.add(src, name.clone(), name, &attrs, &parsed.items);
                    }
                }
                other => module.visit_item(other),
            }
        }
        self.0.insert(name, module);
    }

    /// Each pair of files of which the first uses the second.
    pub fn imports(&self) -> BTreeSet<(Name, Name)> {
        let mut imports = BTreeSet::new();
        for (name, module) in &self.0 {
            for used in module.uses.iter().flat_map(|path| self.resolve(name, path, 0)) {
                imports.insert((module.file.clone(), self.0[&used].file.clone()));
            }
        }
        imports.retain(|(from, to)| from != to);
        imports
    }

    /// Each exception to the ban on ambient authority: its file, and whether it covers one item.
    pub fn exceptions(&self) -> Vec<(Name, bool)> {
        let modules = self.0.values();
        modules
            .flat_map(|it| it.exceptions.iter().map(|narrow| (it.file.clone(), *narrow)))
            .collect()
    }

    /// The files whose code has a path that ends in these names.
    pub fn files_naming(&self, end: &[&str]) -> Vec<String> {
        let end: Name = end.iter().map(|it| (*it).into()).collect();
        let modules = self.0.values().filter(|it| it.uses.iter().any(|path| path.ends_with(&end)));
        modules.map(|it| it.file.join("/")).collect()
    }

    /// The modules that define what `path` means in `module`; `module` itself for another crate's.
    fn resolve(&self, module: &Name, path: &[String], depth: usize) -> Vec<Name> {
        let Some((first, rest)) = path.split_first() else { return Vec::new() };
        let child = [&module[..], std::slice::from_ref(first)].concat();
        let aliases = self.0[module].aliases.iter().filter(|(alias, _)| alias == first);
        let targets: Vec<Name> = aliases.map(|(_, target)| [target, rest].concat()).collect();
        let mut found = match first.as_str() {
            "crate" => return self.resolve(&Name::new(), rest, depth),
            "self" => return self.resolve(module, rest, depth),
            "super" => return self.resolve(&module[..module.len() - 1].to_vec(), rest, depth),
            _ if self.0.contains_key(&child) && !rest.is_empty() => {
                return self.resolve(&child, rest, depth);
            }
            _ if self.0.contains_key(&child) || !targets.is_empty() => Vec::new(),
            _ => vec![module.clone()],
        };
        // `use tokio::io;` beside `use io::Read;` never ends by itself.
        for target in targets.iter().filter(|_| depth < 8) {
            found.extend(self.resolve(module, target, depth + 1));
        }
        found
    }
}

impl Module {
    fn import(&mut self, mut path: Name, tree: &UseTree, is_private: bool) {
        let (last, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree, is_private);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.import(path.clone(), it, is_private));
            }
            UseTree::Name(it) => (it.ident.to_string(), None),
            UseTree::Rename(it) => (it.ident.to_string(), Some(it.rename.to_string())),
            UseTree::Glob(_) => ("*".into(), None),
        };
        path.extend((last != "self").then_some(last));
        self.aliases.push((alias.unwrap_or(path[path.len() - 1].clone()), path.clone()));
        self.uses.extend(is_private.then_some(path));
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if !is_for_tests(&item.attrs) {
            self.import(Name::new(), &item.tree, matches!(item.vis, syn::Visibility::Inherited));
        }
    }

    /// A single name is a variable, or has been imported.
    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() && path.segments.len() > 1 {
            self.uses.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        let arguments = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        if let Ok(arguments) = arguments {
            return arguments.iter().for_each(|argument| self.visit_expr(argument));
        }
        // As in `cfg_select!`, whose arms are no expressions.
        let text = call.tokens.to_string().replace(" :: ", "::");
        let words = text.split(|it: char| !it.is_alphanumeric() && !"_:".contains(it));
        words.filter_map(|word| syn::parse_str(word).ok()).for_each(|path| self.visit_path(&path));
    }

    fn visit_attribute(&mut self, attribute: &Attribute) {
        self.exceptions
            .extend(lifts_the_ban(attribute).then(|| !text(attribute).contains("allow(")));
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn parse(file: &Path) -> syn::File {
    syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap()
}

fn text(attribute: &Attribute) -> String {
    attribute.meta.to_token_stream().to_string().replace(' ', "")
}

fn lifts_the_ban(attribute: &Attribute) -> bool {
    !attribute.path().is_ident("doc") && text(attribute).contains("clippy::disallowed_")
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().map(text).any(|it| it == "cfg(test)" || it.starts_with("cfg(all(test,"))
}
