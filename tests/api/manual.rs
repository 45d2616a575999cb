//! The manual's links resolve, and each of its Rust blocks is compiled.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::architecture::files;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let others = ["README.md", "CHANGELOG.md", "examples/dashboard/README.md"].map(|page| root().join(page));
    files(&root().join("docs"), "md").into_iter().chain(others).collect()
}

/// The page without its blocks of code.
fn prose(page: &Path) -> String {
    read(page).split("```").step_by(2).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|&c| c.is_alphanumeric() || c == '-' || c == '_').collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut links = 0;
    for page in pages() {
        let text = prose(&page);
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in targets.filter(|link| !link.starts_with("https://")) {
            let (path, fragment) = link.split_once('#').unwrap_or((link, ""));
            let file = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            assert!(file.is_file(), "{page:?} links to {link}, which is no file");
            let has_heading = || prose(&file).lines().any(|line| line.starts_with('#') && anchor(line) == fragment);
            assert!(fragment.is_empty() || has_heading(), "{page:?} links to {link}, which is no heading");
            links += 1;
        }
    }
    assert!(links > 50, "only {links} links were found");
}

#[test]
fn every_page_that_the_code_names_exists() {
    for (folder, extension) in [("src", "rs"), ("src", "lua"), ("examples", "rs"), ("benches", "rs")] {
        for file in files(&root().join(folder), extension) {
            let code = read(&file);
            let names = code.split("docs/").skip(1).filter_map(|rest| Some(rest.split_once(".md")?.0));
            for name in names.filter(|name| !name.contains(char::is_whitespace)) {
                assert!(root().join(format!("docs/{name}.md")).is_file(), "{file:?} names docs/{name}.md");
            }
        }
    }
}

#[test]
fn every_rust_block_is_a_doctest_or_a_recipe() {
    let (docs, doctests) = (root().join("docs"), read(&root().join("docs/doctests.rs")));
    let included = doctests.split("include_str!(\"").skip(1).filter_map(|rest| rest.split('"').next());
    let included: Vec<_> = included.map(|path| docs.join(path).canonicalize().unwrap()).collect();
    for page in pages() {
        for language in read(&page).split("```").skip(1).step_by(2).filter_map(|block| block.lines().next()) {
            let is_checked = match language {
                "rust" | "rust,no_run" => included.contains(&page.canonicalize().unwrap()),
                "rust,ignore" => page == docs.join("clients.md"),
                other => ["json", "promql", "sh", "text", "toml"].contains(&other),
            };
            assert!(is_checked, "nothing compiles a block of {language:?} in {page:?}");
        }
    }
}
