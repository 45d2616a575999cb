//! Numbers, long strings and vectors, on seeded random documents.

use fastrand::Rng;

use super::*;

#[tokio::test]
async fn a_number_with_one_decimal_is_the_float_that_the_library_parses() {
    for number in (0..200).map(|tenths| format!("{}.{}", tenths / 10, tenths % 10)) {
        let span = chat(usage(5, 2)).to(format!(r#"{{"model":"m","top_p":{number}}}"#)).span().await;
        assert_eq!(span.get("gen_ai.request.top_p").as_f64(), Some(number.parse().unwrap()), "{number}");
    }
}

#[tokio::test]
async fn long_strings_end_at_their_own_quote() {
    let mut random = Rng::with_seed(4);
    for _ in 0..300 {
        let mut long = String::from(">");
        for _ in 0..random.usize(1..5) {
            long += &["A", "a \"]", "\\"][random.usize(..3)].repeat(random.usize(..3000));
            long += &"\\".repeat(random.usize(..4));
            long += ["", "\"", "\"}"][random.usize(..3)];
        }
        // A choice's own members are always kept, and its `logprobs` always skipped.
        let body = json!({"choices": [{"text": long, "logprobs": [long, 1]}], "usage": usage(5, 2)["usage"]});
        let longest = [300, 5000, 1 << 30][random.usize(..3)];
        let exchange = chat(body).cut(|| random.usize(1..=longest));
        let span = exchange.span().await;
        assert_eq!((tokens(&span), span.get(UNREAD), span.error_type()), (json!([5, 2]), json!(null), None));
        assert!(exchange.parts().await == json!([text(&long)]));
    }
}

#[tokio::test]
async fn a_vector_is_counted_in_any_frames() {
    let mut random = Rng::with_seed(5);
    for _ in 0..100 {
        let (len, comma) = (random.usize(1..1000), [",", ",\n    "][random.usize(..2)]);
        let number = |_| ["-0.0123", "0.5", "0.25", "7", "1e-5", "1.0E-4"][random.usize(..6)];
        let body =
            format!(r#"{{"embedding":[{}] ,"a":1,"b":2}}"#, (0..len).map(number).collect::<Vec<_>>().join(comma));
        let size = random.usize(1..3000);
        let span = reply(EMBEDDINGS, body).cut(|| size).span().await;
        assert_eq!(span.get("gen_ai.embeddings.dimension.count"), len);
    }
}
