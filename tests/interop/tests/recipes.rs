use std::{fs, path::Path};

/// Without layout and comments, and without what gives each test settings of its own.
fn essence(code: &str) -> String {
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let code: String = lines.flat_map(str::chars).filter(|&c| !c.is_whitespace() && c != ',').collect();
    code.replace(".config(config.clone())", "").replace("config.clone()", "Config::new()").replace(".no_proxy()", "")
}

#[test]
fn every_recipe_in_the_manual_comes_from_a_test() {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let read = |path| fs::read_to_string(package.join(path)).unwrap();
    let files = fs::read_dir(package.join("tests")).unwrap().map(|entry| entry.unwrap().path());
    let others = ["../api/stack.rs", "../api/sockets/recipe.rs", "../api/sockets/once.rs"].map(Into::into);
    let tests = essence(&files.chain(others).map(read).collect::<String>());

    // Every other Rust block is a doctest, and `tests/api/manual.rs` allows a recipe on no other page.
    let manual = read("../../docs/clients.md".into());
    let recipes: Vec<_> = manual.split("```rust,ignore").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(!recipes.is_empty());
    for paragraph in recipes.iter().flat_map(|recipe| recipe.split("\n\n")) {
        assert!(tests.contains(&essence(paragraph)), "no test has:\n{paragraph}");
    }
}
