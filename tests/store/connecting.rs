//! URLs, passwords, TLS, names, and what is stored.

use std::collections::BTreeMap;

use tower_genai::{
    BudgetStore, Period,
    usage::{Limit, store::Redis},
};

use crate::{
    biller::*,
    rules::call,
    server::{Server, free_port},
};

#[tokio::test]
async fn a_password_is_used_and_never_shown() {
    let Some(server) = Server::start_with(|it| _ = it.args(["--requirepass", "p@ss SECRET"])) else { return };
    let store = BudgetStore::connect(format!(" redis://:p%40ss%20SECRET@127.0.0.1:{}/2\n", server.port)).await.unwrap();
    call(&Biller::usual(Reply::Whole), &store.budget("a")).await.unwrap();
    assert_eq!(store.budget("a").fetch().await.unwrap().calls, 1);
    assert!(!format!("{store:?} {:?}", store.budget("a")).contains("SECRET"));

    for (url, cause) in [
        (format!("redis://:SECRET@127.0.0.1:{}", server.port), "password"),
        (server.url(), "NOAUTH"),
        (format!("redis://:SECRET@127.0.0.1:{}", free_port()), "refused"),
        ("http://:SECRET@127.0.0.1".to_owned(), "did not parse"),
        ("SECRET".to_owned(), "did not parse"),
    ] {
        let error = BudgetStore::connect(&url).await.unwrap_err().to_string();
        assert!(
            error.starts_with("the budget store ") && error.contains(cause) && !error.contains("SECRET"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn the_listed_commands_are_enough_and_the_lack_of_one_fails_the_connection() {
    const COMMANDS: [&str; 10] =
        ["evalsha", "script|load", "time", "get", "set", "hgetall", "hset", "hdel", "persist", "pexpireat"];
    let Some(server) = Server::start() else { return };
    for lacking in COMMANDS.into_iter().chain(["nothing"]) {
        let allowed =
            Vec::from_iter(COMMANDS.iter().filter(|&&command| command != lacking).map(|command| format!("+{command}")));
        let user = ["ACL", "SETUSER", "app", "reset", "on", ">word", "~{tower-genai/v1}:*"];
        server.query::<()>(&Vec::from_iter(user.into_iter().chain(allowed.iter().map(String::as_str))));
        server.query::<()>(&["SCRIPT", "FLUSH"]);
        let connected = BudgetStore::connect(format!("redis://app:word@127.0.0.1:{}", server.port)).await;
        assert_eq!(connected.is_ok(), lacking == "nothing", "{lacking}: {connected:?}");
    }
}

#[cfg(not(feature = "redis-tls"))]
#[test]
fn tls_without_its_feature_is_named() {
    assert!(Redis::open("rediss://127.0.0.1:1").unwrap_err().to_string().contains("`redis-tls`"));
}

#[cfg(feature = "redis-tls")]
#[tokio::test]
async fn tls_trusts_only_the_given_roots() {
    use std::{env, fs, process::Command};

    use crate::{provider::Provider, replica::Job};

    let (identity, port) = (rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap(), free_port());
    let Some(server) = Server::start_with(|command| {
        let folder = command.get_current_dir().unwrap();
        fs::write(folder.join("cert.pem"), identity.cert.pem()).unwrap();
        fs::write(folder.join("key.pem"), identity.signing_key.serialize_pem()).unwrap();
        command.args(["--tls-port", &port.to_string(), "--tls-auth-clients", "no"]);
        command.args(["--tls-cert-file", "cert.pem", "--tls-key-file", "key.pem"]);
    }) else {
        return;
    };
    let job = Job { store: format!("rediss://127.0.0.1:{port}"), ..Job::new(&server, &Provider::start(None), 1.0, 3) };
    let error = BudgetStore::connect(&job.store).await.unwrap_err().to_string();
    assert!(error.contains("certificate"), "{error}");

    let mut replica = Command::new(env::current_exe().unwrap());
    replica.env("SSL_CERT_FILE", server.folder.join("cert.pem"));
    assert_eq!(crate::replica::Replica::finish([job.start_as(replica)]).served, 3);
}

#[tokio::test]
async fn names_are_data_and_each_is_a_budget_of_its_own() {
    let Some(server) = Server::start() else { return };
    let (store, biller) = (server.connect().await, Biller::usual(Reply::Whole));
    let apart = BudgetStore::new(Redis::open(server.url()).unwrap().namespace("staging")).unwrap();
    let long = "é".repeat(10_000);
    let names = [
        "",
        "a",
        "A",
        "a ",
        "a:b",
        "{a}",
        "}{",
        "*",
        "\"]",
        "\r\nFLUSHALL\r\n",
        "\0",
        "%s%d",
        "total:a",
        "process:a",
        &long,
    ];
    let others = [
        store.budget("a").per(Period::Day),
        store.budget("a").per(Period::Day).time_zone("Asia/Tokyo"),
        apart.budget("a"),
    ];
    for budget in names.map(|name| store.budget(name)).into_iter().chain(others) {
        let budget = budget.calls(1);
        call(&biller, &budget).await.unwrap();
        assert_eq!(refusal(call(&biller, &budget).await).limit, Limit::Calls(1));
    }
}

#[tokio::test]
async fn any_process_can_read_raise_and_credit_a_budget() {
    let Some(server) = Server::start() else { return };
    let (app, admin, biller) = (server.connect().await, server.connect().await, Biller::usual(Reply::Whole));
    let (tenant, seen) = (|| app.budget("acme").per(Period::Day).usd(ONE_CALL), admin.budget("acme").per(Period::Day));
    let serves = async || {
        let before = biller.calls();
        admin.flush().await.unwrap();
        until_refused(async || call(&biller, &tenant()).await).await;
        biller.calls() - before
    };
    let lifetime = || server.query::<i64>(&["TTL", "{tower-genai/v1}:budget:day@utc:acme"]);
    assert_eq!(serves().await, 1);
    assert_usd(seen.fetch().await.unwrap().usd, ONE_CALL);
    assert!((3_599..=90_000).contains(&lifetime()));

    seen.set_usd(3.0 * ONE_CALL).unwrap();
    assert_eq!((serves().await, lifetime()), (2, -1));
    seen.credit_usd(ONE_CALL).unwrap();
    assert_eq!(serves().await, 1);
    seen.clear_stored_limits();
    seen.reset();
    assert_eq!((serves().await, lifetime() > 0), (1, true));
}

/// What version 1 stored must open in every later release.
#[tokio::test]
async fn the_first_stored_format_opens() {
    const KEY: &str = "{tower-genai/v1}:budget:month@europe/oslo:tenant:acme";
    let Some(server) = Server::start() else { return };
    let fields = [
        ["period_start", "1798758000000"],
        ["period_end", "99999999999000"],
        ["nanodollars", "1500000000"],
        ["estimated_nanodollars", "250000000"],
        ["unpriced_calls", "2"],
        ["tokens", "9000"],
        ["estimated_tokens", "1000"],
        ["uncounted_calls", "1"],
        ["calls", "12"],
        ["max_nanodollars", "2000000000"],
        ["threshold:800000", "0123"],
        ["process:living", "30000000 700 1 1 99999999999000"],
        ["process:dead", "250000000 500 1 1 1798758000000"],
    ];
    server.query::<()>(&[&["HSET", KEY], fields.as_flattened()].concat());
    let (sender, alerts) = std::sync::mpsc::channel();
    let store = server.connect().await;
    let budget = store.budget("tenant:acme").per(Period::Month).time_zone("Europe/Oslo");
    let budget = budget.usd(100.0).on_threshold(0.8, move |reached| sender.send(reached.share).unwrap());

    let spent = budget.fetch().await.unwrap();
    assert_eq!((spent.usd, spent.estimated_usd, spent.held_usd), (2.0, 0.5, 0.03));
    assert_eq!((spent.tokens, spent.estimated_tokens, spent.held_tokens), (10_500, 1_500, 700));
    assert_eq!((spent.calls, spent.calls_in_flight, spent.unpriced_calls, spent.uncounted_calls), (14, 1, 3, 2));
    store.flush().await.unwrap();
    assert_eq!((budget.reached(), alerts.try_iter().count()), (Some(Limit::Usd(2.0)), 0));
    assert!(server.query::<BTreeMap<String, String>>(&["HGETALL", KEY]).contains_key("lapsed:dead"));
}
