//! The examples, and the manual's manifests, links and reasons, agree with the code.

use std::path::{Path, PathBuf};

use redoflow::manifest::{Input, Manifests};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn files(folder: &str) -> impl Iterator<Item = PathBuf> {
    std::fs::read_dir(root().join(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path())
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    files("docs")
        .chain(["README.md", "CONTRIBUTING.md"].map(|name| root().join(name)))
        .map(|page| (page.clone(), std::fs::read_to_string(page).unwrap()))
}

#[test]
fn every_example_is_valid() {
    assert!(
        Manifests::load(&Vec::from_iter(files("examples")))
            .unwrap()
            .resources
            .len()
            > 5
    );
}

#[test]
fn every_piece_of_yaml_in_the_manual_is_valid() {
    let mut checked = 0;
    for (page, text) in pages() {
        for block in text
            .split("```yaml\n")
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap())
        {
            let head = "apiVersion: redoflow.dev/v1alpha1\nkind: SyncJob\nmetadata: {name: x}\nspec:\n  source: {url: 'mysql://a/b'}\n";
            let indented = |by: &str| {
                block
                    .lines()
                    .map(|line| format!("{by}{line}\n"))
                    .collect::<String>()
            };
            let text = match block.split(':').next().unwrap() {
                "apiVersion" => block.to_owned(),
                "tables" => format!("{head}  target: {{url: 'mysql://a/b'}}\n{}", indented("  ")),
                "spec" => format!(
                    "{head}  target: {{url: 'mysql://a/b'}}\n  tables: [{{source: t}}]\n{}",
                    block.trim_start_matches("spec:\n")
                ),
                "target" => format!("{head}  tables: [{{source: t}}]\n{}", indented("  ")),
                _ => format!(
                    "{head}  target: {{url: 'mysql://a/b'}}\n  tables:\n  - source: t\n{}",
                    indented("    ")
                ),
            };
            Manifests::parse([Ok(Input {
                name: page.display().to_string(),
                text,
            })])
            .unwrap();
            checked += 1;
        }
    }
    assert!(checked >= 3);
}

#[test]
fn every_link_leads_to_a_file() {
    for (page, text) in pages() {
        let links = text
            .split("](")
            .skip(1)
            .map(|rest| rest.split([')', '#']).next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            assert!(
                page.parent().unwrap().join(link).exists(),
                "{link} in {}",
                page.display()
            );
        }
    }
}

#[test]
fn every_reason_is_explained() {
    let [source, page] = ["crds/src/reason.rs", "docs/conditions.md"]
        .map(|file| std::fs::read_to_string(root().join(file)).unwrap());
    let variants = source
        .split('}')
        .nth(1)
        .unwrap()
        .lines()
        .filter_map(|line| line.trim().strip_suffix(','));
    let reasons: Vec<&str> = variants
        .filter(|name| name.chars().all(char::is_alphabetic))
        .collect();
    assert!(reasons.len() > 40);
    assert_eq!(
        Vec::from_iter(
            reasons
                .iter()
                .filter(|reason| !page.contains(&format!("`{reason}`")))
        ),
        [&""; 0]
    );
}
