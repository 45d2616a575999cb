use std::thread;

use opentelemetry::{
    Context, KeyValue, Value,
    trace::{FutureExt, TraceContextExt},
};
use tower::BoxError;
use tower_genai::{
    Config, ModelCall,
    model::{ModelResponse, Usage},
    sdk::UsageDedupProcessor,
};

use super::{FOREIGN, OURS, Recorder, attributes, end};

const INPUT: &str = "gen_ai.usage.input_tokens";
const OUTPUT: &str = "gen_ai.usage.output_tokens";

fn recorder() -> Recorder {
    Recorder::new(UsageDedupProcessor::new)
}

fn usage(input: i64, output: i64) -> Vec<KeyValue> {
    attributes![INPUT => input, OUTPUT => output]
}

fn observed(reported_by: &'static str) -> Vec<KeyValue> {
    attributes![
        "tower_genai.observed_usage.input_tokens" => 100,
        "tower_genai.observed_usage.output_tokens" => 10,
        "tower_genai.observed_usage.cache_read.input_tokens" => 40,
        "tower_genai.observed_usage.reported_by" => reported_by,
    ]
}

/// What is left on a foreign span above these spans of ours.
fn remainder(foreign: Vec<KeyValue>, ours: &[Vec<KeyValue>]) -> Vec<KeyValue> {
    let recorder = recorder();
    let parent = recorder.start(FOREIGN, "parent", &Context::new());
    for attributes in ours {
        end(&recorder.start(OURS, "chat", &parent), attributes.clone());
    }
    end(&parent, foreign);
    recorder.attributes("parent")
}

#[test]
fn three_levels_count_once() {
    let recorder = recorder();
    let agent = recorder.start(FOREIGN, "agent", &Context::new());
    for _ in 0..2 {
        let chat = recorder.start(FOREIGN, "their chat", &agent);
        end(&recorder.start(OURS, "our chat", &chat), usage(100, 10));
        end(&chat, usage(100, 10));
    }
    end(&recorder.start(FOREIGN, "unseen chat", &agent), usage(5, 1));
    end(&agent, usage(205, 21));

    assert_eq!(recorder.attributes("our chat"), usage(100, 10));
    assert_eq!(recorder.attributes("their chat"), []);
    assert_eq!(recorder.attributes("unseen chat"), usage(5, 1));
    assert_eq!(recorder.attributes("agent"), []);
}

#[test]
fn a_remainder_stays_and_nothing_goes_below_zero() {
    let foreign = attributes![INPUT => 130, "note" => "kept", OUTPUT => 4, "gen_ai.usage.cost" => 0.5];
    assert_eq!(
        remainder(foreign, &[usage(100, 10)]),
        attributes![INPUT => 30, "note" => "kept", "gen_ai.usage.cost" => 0.5]
    );
}

#[test]
fn counts_may_be_strings_and_repeated() {
    let foreign = attributes![INPUT => "0", OUTPUT => "500", INPUT => "120", OUTPUT => "10", INPUT => "120"];
    assert_eq!(remainder(foreign, &[[usage(100, 10), usage(100, 10)].concat()]), attributes![INPUT => 20]);
}

#[test]
fn a_value_that_is_no_count_is_left_alone() {
    let foreign =
        attributes![INPUT => "many", OUTPUT => -3, "gen_ai.usage.cost" => "NaN", "gen_ai.usage.total_tokens" => 110];
    assert_eq!(remainder(foreign.clone(), &[usage(100, 10)]), foreign[..3]);
}

#[test]
fn every_spelling_is_subtracted() {
    let ours = attributes![
        INPUT => 100,
        "llm.token_count.prompt" => 100,
        OUTPUT => 10,
        "gen_ai.usage.cache_read.input_tokens" => 40,
        "gen_ai.usage.cache_write.input_tokens" => 20,
        "gen_ai.usage.reasoning.output_tokens" => 3,
        "gen_ai.usage.audio.input_tokens" => 7,
        "gen_ai.usage.image.cache_read.input_tokens" => 2,
    ];
    for (key, count) in [
        ("gen_ai.usage.prompt_tokens", 100),
        ("gen_ai.usage.completion_tokens", 10),
        ("gen_ai.usage.total_tokens", 110),
        ("gen_ai.usage.cache_read.input_tokens", 40),
        ("gen_ai.usage.cache_creation.input_tokens", 20),
        ("gen_ai.usage.reasoning_tokens", 3),
        ("gen_ai.usage.image.cache_read.input_tokens", 2),
        ("llm.token_count.prompt", 100),
        ("llm.token_count.completion", 10),
        ("llm.token_count.total", 110),
        ("llm.token_count.prompt_details.cache_read", 40),
        ("llm.token_count.prompt_details.cache_write", 20),
        ("llm.token_count.prompt_details.audio", 7),
        ("llm.token_count.completion_details.reasoning", 3),
    ] {
        assert_eq!(remainder(attributes![key => count + 1], std::slice::from_ref(&ours)), attributes![key => 1]);
    }
}

#[test]
fn cost_is_subtracted_with_its_parts() {
    let cost = |cost: f64| attributes!["tower_genai.cost.usd" => cost];
    let foreign = attributes!["llm.cost.total" => 1.0, "llm.cost.prompt" => 0.5];
    assert_eq!(remainder(foreign, &[cost(0.75)]), attributes!["llm.cost.total" => 0.25, "llm.cost.prompt" => 0.125]);

    let rounded = attributes!["llm.cost.total" => 0.1 + 0.2, "llm.cost.prompt" => 0.1];
    assert_eq!(remainder(rounded, &[cost(0.3)]), []);
}

#[test]
fn our_span_keeps_its_usage_above_another_call() {
    // Between two of our spans, the layers have already told a repeat from a call of the same size.
    for (library, guardrail) in [(OURS, usage(8, 1)), (OURS, usage(100, 10)), (FOREIGN, usage(100, 1))] {
        let recorder = recorder();
        let outer = recorder.start(OURS, "outer", &Context::new());
        end(&recorder.start(library, "guardrail", &outer), guardrail);
        end(&outer, usage(100, 10));
        assert_eq!(recorder.attributes("outer"), usage(100, 10));
    }
}

#[tokio::test]
async fn a_model_call_leaves_its_usage_to_a_client_that_another_library_traces() {
    let recorder = recorder();
    let agent = recorder.start(FOREIGN, "agent", &Context::new());
    let call = ModelCall::chat("candle", "phi-4").config(Config::new().tracer_provider(&recorder.provider));
    let call = call.run(async {
        end(&recorder.start(FOREIGN, "their chat", &Context::current()), usage(100, 10));
        ModelCall::current().response(ModelResponse::default().usage(Usage::new(100, 10)));
        Ok::<_, BoxError>(())
    });
    call.with_context(agent.clone()).await.unwrap();
    end(&agent, usage(100, 10));

    let ours = recorder.attributes("chat phi-4");
    assert!(!ours.iter().any(|attribute| attribute.key.as_str().starts_with("gen_ai.usage.")), "{ours:?}");
    assert_eq!(recorder.attributes("their chat"), usage(100, 10));
    assert_eq!(recorder.attributes("agent"), []);
}

#[test]
fn our_span_keeps_the_cost_of_usage_that_it_leaves() {
    let recorder = recorder();
    let cost = attributes!["tower_genai.cost.usd" => 0.5];
    let outer = recorder.start(OURS, "outer", &Context::new());
    end(&recorder.start(FOREIGN, "their chat", &outer), usage(100, 10));
    end(&outer, [usage(100, 10), cost.clone()].concat());
    assert_eq!(recorder.attributes("outer"), cost);
}

#[test]
fn usage_that_we_yielded_is_subtracted_too() {
    for owner in ["gateway", "not_billed", "elsewhere"] {
        let details = attributes!["gen_ai.usage.text.input_tokens" => 100, "llm.cost.total" => 0.5];
        assert_eq!(remainder([usage(100, 10), details].concat(), &[observed(owner)]), []);

        let larger = attributes![INPUT => 150, "gen_ai.usage.cache_read.input_tokens" => 45];
        let left = attributes![INPUT => 50, "gen_ai.usage.cache_read.input_tokens" => 5];
        assert_eq!(remainder(larger, &[observed(owner)]), left);
    }
}

#[test]
fn usage_yielded_to_a_descendant_is_subtracted_once() {
    for owner in ["inner_layer", "gateway"] {
        let recorder = recorder();
        let agent = recorder.start(FOREIGN, "agent", &Context::new());
        let outer = recorder.start(OURS, "outer", &agent);
        end(&recorder.start(OURS, "inner", &outer), usage(100, 10));
        end(&outer, observed(owner));
        end(&agent, usage(300, 30));
        assert_eq!(recorder.attributes("agent"), usage(200, 20));
    }
}

#[test]
fn the_spans_between_may_end_at_any_time() {
    let recorder = recorder();
    let agent = recorder.start(FOREIGN, "agent", &Context::new());
    let (ended, open) = (recorder.start(FOREIGN, "ended", &agent), recorder.start(FOREIGN, "open", &agent));
    end(&ended, []);
    let slow = recorder.start(OURS, "slow", &ended);
    for _ in 0..500 {
        end(&recorder.start(OURS, "quick", &open), usage(1, 1));
    }
    end(&slow, usage(100, 10));
    end(&agent, usage(601, 511));
    assert_eq!(recorder.attributes("agent"), usage(1, 1));
}

#[test]
fn a_span_that_ends_after_its_repeating_ancestor_gives_way() {
    for spans_meanwhile in [0, 500] {
        let recorder = recorder();
        let root = recorder.start(FOREIGN, "root", &Context::new());
        let agent = recorder.start(FOREIGN, "agent", &root);
        end(&recorder.start(OURS, "first", &agent), usage(5, 1));
        let between = recorder.start(FOREIGN, "between", &agent);
        let (late, twin) = (recorder.start(OURS, "late", &between), recorder.start(OURS, "twin", &agent));
        end(&agent, usage(105, 11));
        (0..spans_meanwhile).for_each(|_| end(&recorder.start(FOREIGN, "other", &root), []));
        let cost = attributes!["tower_genai.cost.usd" => 0.5];
        end(&late, [usage(100, 10), cost.clone()].concat());
        end(&between, usage(100, 10));
        end(&twin, usage(100, 10));
        end(&root, usage(206, 22));

        let exported = ["agent", "late", "between", "twin", "root"].map(|name| recorder.attributes(name));
        assert_eq!(exported, [usage(100, 10), cost, vec![], usage(100, 10), usage(1, 1)]);
    }
}

#[test]
fn a_late_span_keeps_usage_that_its_ancestor_did_not_report() {
    let recorder = recorder();
    let agent = recorder.start(FOREIGN, "agent", &Context::new());
    let smaller = recorder.start(OURS, "smaller", &agent);
    end(&agent, usage(100, 10));
    end(&recorder.start(OURS, "started later", &agent), usage(100, 10));
    end(&smaller, usage(50, 10));
    assert_eq!(["smaller", "started later"].map(|name| recorder.attributes(name)), [usage(50, 10), usage(100, 10)]);
}

#[test]
fn only_ancestors_lose_usage() {
    let recorder = recorder();
    let root = recorder.start(FOREIGN, "root", &Context::new());
    let sibling = recorder.start(FOREIGN, "sibling", &root);
    end(&recorder.start(OURS, "chat", &root), usage(100, 10));
    end(&sibling, attributes![INPUT => "100"]);
    assert_eq!(recorder.attributes("sibling"), attributes![INPUT => "100"]);
}

#[test]
fn each_of_many_open_roots_gives_way_to_its_own_child() {
    let recorder = recorder();
    let roots = Vec::from_iter((0..5_000).map(|_| recorder.start(FOREIGN, "root", &Context::new())));
    roots.iter().step_by(2).for_each(|root| end(&recorder.start(OURS, "chat", root), usage(100, 10)));
    roots.iter().for_each(|root| end(root, usage(101, 11)));

    let exported = recorder.spans().into_iter().filter(|span| span.name == "root").map(|span| span.attributes);
    assert!(exported.eq([usage(1, 1), usage(101, 11)].into_iter().cycle().take(5_000)));
}

#[test]
fn random_trees_on_many_threads_sum_to_what_was_spent() {
    /// Each foreign span repeats everything beneath it, and may add some of its own.
    fn grow(recorder: &Recorder, rng: &mut fastrand::Rng, parent: &Context, depth: u32) -> i64 {
        let is_leaf = depth == 0 || rng.u8(..4) == 0;
        let cx = recorder.start(if is_leaf { OURS } else { FOREIGN }, "span", parent);
        let children = if is_leaf { 0 } else { rng.u8(1..4) };
        let spent = (0..children).map(|_| grow(recorder, rng, &cx, depth - 1)).sum::<i64>() + rng.i64(0..3);
        end(&cx, attributes![INPUT => spent]);
        spent
    }

    let recorder = &recorder();
    let root = &recorder.start(FOREIGN, "root", &Context::new());
    let spent: i64 = thread::scope(|threads| {
        let work = |seed| {
            let mut rng = fastrand::Rng::with_seed(seed);
            (0..50).map(|_| grow(recorder, &mut rng, root, 4)).sum::<i64>()
        };
        let workers: Vec<_> = (0..8).map(|seed| threads.spawn(move || work(seed))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).sum()
    });
    root.span().set_attribute(KeyValue::new(INPUT, spent));
    root.span().end();

    let counts = recorder.spans().into_iter().flat_map(|span| span.attributes);
    let exported: i64 = counts.map(|count| if let Value::I64(count) = count.value { count } else { 0 }).sum();
    assert_eq!(exported, spent);
}
