//! Imports run one way, as `docs/architecture.md` lists the folders.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// From the top. A folder imports only from those after it.
const ORDER: [&str; 12] =
    ["testing", "client", "sdk", "layer", "http", "span", "conventions", "config", "usage", "wire", "model", "unwind"];

/// The files at or beneath `path` that have this extension, without what Cargo has built there.
pub(crate) fn files(path: &Path, extension: &str) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(_) if path.join("CACHEDIR.TAG").exists() => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path(), extension)).collect(),
        Err(_) if path.extension().is_some_and(|end| end == extension) => vec![path.to_owned()],
        Err(_) => Vec::new(),
    }
}

fn code(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// The first name of each path that follows `prefix`, alone or in braces.
fn imports(code: &str, prefix: &str) -> BTreeSet<String> {
    let name = |text: &str| text.trim_start().chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect();
    let mut found = BTreeSet::<String>::new();
    for rest in code.split(prefix).skip(1) {
        found.insert(name(rest));
        let mut depth = 0;
        for (at, c) in rest.char_indices().take_while(|_| rest.starts_with('{')) {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => _ = found.insert(name(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    found.remove("");
    found
}

#[test]
fn a_folder_imports_only_from_those_below_it() {
    let (source, mut edges) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), 0);
    for file in files(&source, "rs").into_iter().filter(|file| !file.ends_with("src/lib.rs")) {
        let relative = file.strip_prefix(&source).unwrap().with_extension("");
        let folder = relative.iter().next().unwrap().to_str().unwrap();
        let below = &ORDER[ORDER.iter().position(|&known| known == folder).expect("the folder is listed")..];
        let code = code(&file);
        for import in imports(&code, "crate::") {
            assert!(below.contains(&&*import), "{relative:?} imports crate::{import}");
            edges += 1;
        }
        let depth = relative.iter().count() - usize::from(relative.ends_with("mod"));
        assert!(!code.contains(&"super::".repeat(depth)), "{relative:?} leaves its folder through `super`");
        let forbidden: &[&str] = match folder {
            "wire" | "model" => &["opentelemetry", "tower_"],
            "usage" => &["opentelemetry::trace", "opentelemetry::metrics", "tower_service", "tower_layer"],
            _ => &[],
        };
        assert!(!forbidden.iter().any(|word| code.contains(word)), "{relative:?} uses one of {forbidden:?}");
    }
    assert!(edges > 200, "only {edges} imports were found");
}

#[test]
fn the_manual_lists_the_folders_in_that_order() {
    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/architecture.md")).unwrap();
    let table = manual.split("\n\n").find(|block| block.starts_with("| In `src/`")).unwrap();
    let listed = table.lines().skip(2).map(|row| row.split('`').nth(1).unwrap().split(['/', '.']).next().unwrap());
    assert_eq!(listed.collect::<Vec<_>>(), ORDER);
}
