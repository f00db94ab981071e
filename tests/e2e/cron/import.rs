//! `cron import`.

use countersign_client::v1::SlotState::{Blocked, Succeeded};
use countersign_tests::{Finished, Run, countersign};
use serde_json::{Value, json};

use super::Fleet;
use super::files::validate;

const CRONTAB: &str = "# m h dom mon dow command
MAILTO=ops@example.com
PATH = \"/opt/bin:/usr/bin\"

# Nightly
30\t2 * *  Mon-FRI\tcd /srv && ./backup.sh --day $(date +\\%F) # keep
CRON_TZ=Asia/Tokyo
SHELL=/bin/bash
  @daily /srv/backup.sh
@reboot /srv/start
0 9 * JAN,jul 7 A=1 python3 /srv/report.py
";

async fn import(crontab: &str, more: &[&str]) -> Finished {
    let home = tempfile::tempdir().unwrap();
    countersign(home.path()).args(["cron", "import", "--time-zone", "UTC"]).args(more).fed(crontab).finish().await
}

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[tokio::test]
async fn a_crontab_becomes_a_jobs_file_and_what_is_left_out_is_named() {
    let imported = import(CRONTAB, &["--json"]).await.exits(0).says("line 2 is left out: no mail").says("line 10 is");
    let jobs = &imported.json()["jobs"];
    assert_eq!(column(jobs, "name"), json!(["backup", "backup-2", "report"]));
    assert_eq!(column(jobs, "time_zone"), json!(["UTC", "Asia/Tokyo", "Asia/Tokyo"]));
    assert_eq!(column(jobs, "shell"), json!([null, "/bin/bash", "/bin/bash"]));
    assert_eq!(jobs[0]["command"], "cd /srv && ./backup.sh --day $(date +%F) # keep");
    assert_eq!(jobs[0]["env"], json!({ "PATH": "/opt/bin:/usr/bin" }));

    let file = import(CRONTAB, &[]).await.says("# Nightly\n[jobs.backup]").stdout;
    assert_eq!(import(&format!("\u{feff}{}", CRONTAB.replace('\n', " \r\n")), &[]).await.stdout, file);
    let next = column(&validate(&file, &["--json", "--after", "2027-01-01T12:00:00Z"]).await.json(), "next_times");
    let first: Vec<_> = next.as_array().unwrap().iter().map(|times| &times[0]).collect();
    assert_eq!(first, ["2027-01-04T02:30:00Z", "2027-01-01T15:00:00Z", "2027-01-03T00:00:00Z"]);
}

#[tokio::test]
async fn json_leaves_a_jobs_variables_as_they_are() {
    let imported = import("EMPTY=\"\"\nstate=STATE_NEW\n@daily true", &["--json"]).await.exits(0).json();
    assert_eq!(imported["jobs"][0]["env"], json!({ "EMPTY": "", "state": "STATE_NEW" }));
}

#[tokio::test]
async fn days_mean_what_they_do_to_classic_cron() {
    for (schedule, days) in [
        ("0 0 * * 0", ["03", "10", "17"]),
        ("0 0 * * 7", ["03", "10", "17"]),
        ("0 0 * * SUN", ["03", "10", "17"]),
        ("0 0 * * 6-7", ["02", "03", "09"]),
        ("0 0 * * sat-sun", ["02", "03", "09"]),
        ("@weekly", ["03", "10", "17"]),
        ("@midnight", ["02", "03", "04"]),
        ("0 0 5 * sun", ["03", "05", "10"]),
        ("0 0 */2 * sun", ["03", "17", "31"]),
        ("0 0 */2 * +sun", ["03", "17", "31"]),
        ("0 0 1-9 * */3", ["02", "03", "06"]),
    ] {
        let imported = import(&format!("{schedule} true"), &[]).await.exits(0).stdout;
        for file in [imported, format!("[jobs.a]\nschedule = \"{schedule}\"\ncommand = \"true\"")] {
            let shown = validate(&file, &["--json", "--after", "2027-01-01T12:00:00Z"]).await.json();
            assert_eq!(shown[0]["next_times"], json!(days.map(|day| format!("2027-01-{day}T00:00:00Z"))), "{file}");
        }
    }
}

#[tokio::test]
async fn the_system_form_has_users_and_is_not_mistaken_for_the_other() {
    let crontab = "17 *\t* * *\troot\tcd / && run-parts --report /etc/cron.hourly\n@daily www-data php /srv/tidy.php";
    let jobs = import(crontab, &["--system", "--json"]).await.exits(0).json()["jobs"].clone();
    assert_eq!(column(&jobs, "user"), json!(["root", "www-data"]));
    assert_eq!(column(&jobs, "name"), json!(["run-parts", "tidy"]));
    import(crontab, &[]).await.exits(65).says("line 1 is left out: this line seems to name a user");
}

#[tokio::test]
async fn a_line_that_is_not_understood_is_an_error_and_makes_no_job() {
    for (crontab, message) in [
        ("\n61 * * * * true", "line 2 is left out: the schedule is not valid"),
        ("* * * * *", "line 1 is left out: the command is empty"),
        ("# saved with CR alone\r@daily true", "a lone CR"),
        ("0 * * * * * true", "five fields"),
        ("*/5 * * * * www-data /usr/bin/php /srv/shop/tick.php", "seems to name a user"),
        ("@daily shopkeeper cd /srv/shop && ./tidy", "seems to name a user"),
        ("@daily shopkeeper /srv/shop/tidy.sh", "seems to name a user"),
        ("0 1 * * * echo \"today is $(date +%F)\"", "write `\\%`"),
        ("0 1 * * * tar cf /srv/$(date +%F).tar /etc", "write `\\%`"),
        ("CRON_TZ=Mars/Olympus\n@daily true", "line 2 is left out: \"Mars/Olympus\" is not a time zone"),
        ("SHELL=/usr/bin/fish\n@daily true", "line 2 is left out: policy can judge"),
    ] {
        assert_eq!(import(crontab, &["--json"]).await.exits(65).says(message).json()["jobs"], json!([]));
    }
}

#[tokio::test]
async fn an_imported_job_gets_its_input_and_its_rule_allows_that_job_alone() {
    let fleet = Fleet::new("").await;
    let crontab = format!("HOME={}\n0 0 1 1 * tee 'the letter'%Dear \"$USER\",%%100\\% done", fleet.path("").display());
    let file = import(&crontab, &[]).await.exits(0).stdout;
    let twin = file.split_once("[jobs.tee]").unwrap().1;
    fleet.write("jobs.toml", &format!("{file}\n[jobs.twin]{twin}"));
    fleet.broker.apply_policy(&import(&crontab, &["--rules"]).await.exits(0).stdout).await;

    let _runner = fleet.runner("a").await;
    assert_eq!(fleet.run_now("twin").await.state(), Blocked);
    assert_eq!(fleet.run_now("tee").await.state(), Succeeded);
    assert_eq!(fleet.lines("the letter"), ["Dear \"$USER\",", "", "100% done"]);
}

#[tokio::test]
async fn crons_own_options_are_not_part_of_the_command() {
    for (line, more) in [("@daily -n echo -n a", "--json"), ("-0 0 * * * root -q -n echo -n a", "--system")] {
        let imported = import(line, &[more]).await.exits(0);
        assert!(imported.stdout.contains("\"echo -n a\""), "{imported:#?}");
    }
}

#[tokio::test]
async fn a_program_that_this_host_lacks_is_not_taken_for_a_user() {
    let crontab =
        "@daily php /srv/bin/tick.php\n@daily restic backup /srv\n@daily chronic /usr/bin/true\n@daily cat /bin/sh";
    assert_eq!(import(crontab, &["--json"]).await.exits(0).json()["jobs"].as_array().unwrap().len(), 4);
}

#[tokio::test]
async fn a_space_that_cannot_be_seen_is_named() {
    validate("[jobs.a]\nschedule\u{a0}= \"@daily\"\ncommand = \"true\"", &[]).await.says("line 2").says("non-breaking");
}

#[tokio::test]
async fn an_imported_job_finds_the_systems_programs() {
    let fleet = Fleet::new("mode = 'off'").await;
    let crontab = format!("HOME={}\n0 0 1 1 * echo $PATH > path", fleet.path("").display());
    fleet.write("jobs.toml", &import(&crontab, &[]).await.exits(0).stdout);
    let _runner = fleet.runner("a").await;
    assert_eq!(fleet.run_now("echo").await.state(), Succeeded);
    assert!(fleet.lines("path")[0].split(':').any(|folder| folder == "/usr/sbin"));
}
