//! Times a judgement against Hermes's pattern detector, the number of rules, and the length of the text.
//!
//! `HERMES_PYTHON` names a Python that has `hermes-agent` installed. Without it, that comparison is left out.

use std::error::Error;
use std::hint::black_box;
use std::process::{Command, ExitCode};
use std::time::Instant;

use countersign_policy::{Action, Asker, Context, Limits, Place, Policy, STARTER};

const CORPUS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/policy/cases/commands.jsonl");
const DETECTOR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/hermes_detector.py");
const ROUNDS: usize = 51;

type Outcome<T> = Result<T, Box<dyn Error>>;

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

/// For each line, the median microseconds from JSON arguments to a verdict.
fn time(policy_text: &str, lines: &[String]) -> Outcome<Vec<f64>> {
    let policy = Policy::parse("policy.toml", policy_text)?;
    let asker = Asker { broker_home: "/var/lib/countersign", ..Asker::new("local", Context::Cli) };
    let place = Place { cwd: "/home/ana/shop".into(), home: "/home/ana".into(), ..Place::default() };
    let once = |args: &String| -> Outcome<f64> {
        let start = Instant::now();
        black_box(policy.judge(&Action::new("shell", args, place.clone(), &Limits::default())?, &asker));
        Ok(start.elapsed().as_secs_f64() * 1e6)
    };
    lines
        .iter()
        .map(|args| {
            (0..if args.len() > 4096 { 3 } else { ROUNDS }).map(|_| once(args)).collect::<Outcome<_>>().map(median)
        })
        .collect()
}

/// Rules of every kind and verdict, many of them about the programs that the corpus uses.
fn rules(count: usize) -> String {
    let rule = |n: usize| {
        let matcher = match n % 10 {
            0 => format!(r#"run = "git task{n}""#),
            1 => format!(r#"run = "kubectl delete app{n}""#),
            2 => format!(r#"run = "tool{n} --force""#),
            3 => format!("run = \"docker push image{n}\"\nwhen = 'site == \"site{n}\"'"),
            4 => format!(r#"read = "/srv/data{n}/**""#),
            5 => format!(r#"read = "private{n}/*.csv""#),
            6 => format!(r#"write = "~/projects/app{n}""#),
            7 => format!(r#"write = "**/generated{n}/**""#),
            8 => format!(r#"send = "https://service{n}.example.com""#),
            _ => format!(r#"tool = "mcp.server{n}.*""#),
        };
        let verdict = ["allow", "ask", "deny"].into_iter().cycle().nth(n % 3).unwrap_or_default();
        format!("[[rule]]\n{matcher}\nverdict = \"{verdict}\"\n")
    };
    (0..count).map(rule).collect()
}

/// For texts built to be costly: the most that 8 times the length multiplies the time by, and the slowest in ms.
fn growth() -> Outcome<(f64, f64)> {
    let pieces = [
        "ls -la src; ",
        "cat a ",
        "echo $(echo $(echo $(pwd))); ",
        "$(",
        "(",
        "cd a; ",
        "cat {a,b}{c,d}; ",
        "eval ",
        "a=$a$a; ",
        "for x in a b c; do cat $x; done; ",
    ];
    let (mut steepest, mut slowest) = (0.0_f64, 0.0_f64);
    for piece in pieces {
        let texts = [32 << 10, 256 << 10]
            .map(|bytes| serde_json::json!({ "command": piece.repeat(bytes / piece.len()) }).to_string());
        if let [short, long] = time(STARTER, &texts)?.as_slice() {
            (steepest, slowest) = (steepest.max(long / short), slowest.max(long / 1000.0));
        }
    }
    Ok((steepest, slowest))
}

/// The slowest of some texts of uncertain words under 1,000 rules, in ms: where effects repeat, and where none does.
fn uncertain(bytes: usize) -> Outcome<[f64; 2]> {
    let slowest = |pieces: &[&str]| -> Outcome<f64> {
        let text = |piece: &&str| {
            let command: String = (0..bytes / piece.replace('#', "00000").len())
                .map(|n| piece.replace('#', &format!("{n:05}")))
                .collect();
            serde_json::json!({ "command": command }).to_string()
        };
        Ok(time(&rules(1000), &Vec::from_iter(pieces.iter().map(text)))?.into_iter().fold(0.0, f64::max) / 1000.0)
    };
    Ok([slowest(&["cp $a# $b#;", "rm $x# $y#;"])?, slowest(&["cp $a/# $b/#;", "cat a#* b#*;", "git $x # #;"])?])
}

fn main() -> Outcome<ExitCode> {
    let arguments = |line: &str| -> Outcome<String> {
        let case: serde_json::Value = serde_json::from_str(line)?;
        Ok(serde_json::json!({ "command": case.get("command") }).to_string())
    };
    let lines: Vec<String> = std::fs::read_to_string(CORPUS)?.lines().map(arguments).collect::<Outcome<_>>()?;
    let ours = median(time(STARTER, &lines)?);
    println!("median judgement of {} commands: {ours:.1} µs", lines.len());
    let mut met = true;
    match std::env::var_os("HERMES_PYTHON") {
        Some(python) => {
            let output =
                Command::new(python).args([DETECTOR, CORPUS]).stderr(std::process::Stdio::inherit()).output()?;
            let theirs: f64 = String::from_utf8(output.stdout)?.trim().parse()?;
            println!("Hermes's detector: {theirs:.1} µs, {:.0} times as long", theirs / ours);
            met &= theirs >= 20.0 * ours;
        }
        None => println!("Hermes's detector: not measured, as HERMES_PYTHON is not set"),
    }
    let (few, many) = (time(&rules(10), &lines)?, time(&rules(1000), &lines)?);
    let in_total = many.iter().sum::<f64>() / few.iter().sum::<f64>();
    let at_median = median(many) / median(few);
    println!("1,000 rules against 10: {at_median:.2} times at the median, {in_total:.2} in total");
    let (steepest, slowest) = growth()?;
    println!("costly text of 256 KiB against 32 KiB: at most {steepest:.1} times (linear is 8), and {slowest:.0} ms");
    for kib in [4, 32, 256] {
        let [equal, different] = uncertain(kib << 10)?;
        println!("{kib} KiB of uncertain words, 1,000 rules: {equal:.0} ms if effects repeat, else {different:.0} ms");
    }
    Ok(if met && at_median.max(in_total) <= 5.0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
