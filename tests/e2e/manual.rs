//! Every example of a file in README.md and docs/ loads, whichever page it is added to.

use std::path::{Path, PathBuf};

use countersign_tests::repository;

const FILES: [&str; 4] = ["policy.toml", "countersign.toml", "gateway.toml", "jobs.toml"];
/// Languages of examples that are not settings.
const OTHERS: [&str; 7] = ["sh", "console", "text", "python", "typescript", "rust", "verdicts"];

fn pages(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.flat_map(|path| if path.is_dir() { pages(&path) } else { vec![path] });
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

/// With the product's own loader, each of which refuses a key that it does not know.
fn load(file: &str, text: &str) -> Result<(), String> {
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join(file);
    std::fs::write(&path, text).unwrap();
    match file {
        "policy.toml" => countersign_policy::Policy::parse(file, text).map(drop).map_err(|error| error.to_string()),
        "countersign.toml" => {
            countersign_broker::Settings::from_file(&path).map(drop).map_err(|error| error.to_string())
        }
        "gateway.toml" => countersign_gateway::Settings::load(&path).map(drop).map_err(|error| error.to_string()),
        _ => countersign_cron_runner::Jobs::load(&path).map(drop).map_err(|error| error.to_string()),
    }
}

/// An example that names its file on its first line must load as that, and any other as one of the four.
fn load_toml(text: &str) -> Result<(), String> {
    let named = FILES.into_iter().find(|file| text.starts_with(&format!("# {file}")));
    let files = FILES.into_iter().filter(|file| named.is_none_or(|named| named == *file));
    let failures: Option<Vec<_>> = files.map(|file| load(file, text).err()).collect();
    failures.map_or(Ok(()), |failures| Err(failures.join("\n")))
}

/// Answers how many TOML examples the page has.
fn check(page: &str, text: &str) -> Result<usize, String> {
    let (mut tomls, mut yamls) = (0, 0);
    for block in text.split("```").skip(1).step_by(2) {
        let (language, example) = block.split_once('\n').ok_or("a fence is not closed")?;
        let blame = |cause: String| format!("{cause}\nin:\n{example}");
        match language {
            "toml" => tomls += load_toml(example.trim_start()).map(|()| 1).map_err(blame)?,
            "json" => {
                drop(serde_json::from_str::<serde_json::Value>(example).map_err(|error| blame(error.to_string()))?)
            }
            // tests/peers/kubernetes gives each to Helm.
            "yaml" if page == "deploy.md" => {}
            // tests/e2e/deploy/issuers.rs runs its script.
            "yaml" if page == "issuers.md" && yamls == 0 => yamls += 1,
            // tests/peers/python gives the first to Hermes.
            "yaml" if page == "agents-hermes.md" && yamls == 0 => yamls += 1,
            "" | "text" if example.parse::<toml::Table>().is_ok_and(|table| !table.is_empty()) => {
                return Err(blame("mark this example as toml".into()));
            }
            _ if language.is_empty() || OTHERS.contains(&language) => {}
            _ => return Err(blame(format!("no test loads this {language} example"))),
        }
    }
    Ok(tomls)
}

#[test]
fn every_example_loads() {
    let mut loaded = 0;
    for page in pages(&repository().join("docs")).into_iter().chain([repository().join("README.md")]) {
        let (name, text) = (page.file_name().unwrap().to_str().unwrap(), std::fs::read_to_string(&page).unwrap());
        loaded += check(name, &text).unwrap_or_else(|cause| panic!("{name}: {cause}"));
    }
    assert!(loaded >= 30, "{loaded}");
}

#[test]
fn an_example_that_is_wrong_or_unchecked_is_found() {
    for block in ["toml\nquorom = 2", "toml\n# gateway.toml\nquorum = 2", "\nquorum = 2", "yaml\na: 1", "json\n{"] {
        assert!(check("new.md", &format!("```{block}\n```")).is_err(), "{block}");
    }
}
