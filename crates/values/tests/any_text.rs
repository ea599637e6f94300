//! No text makes the parser or the evaluator panic, or its result grow without bound.

use proptest::prelude::*;
use rankscope_inspect::{Context, Stack, Target, ThreadState};
use rankscope_values::{Effort, Scope};

const WORDS: &str = "0 1 -1 64 2.5 1e308 0x7fffffffffffffff 18446744073709551615u 'a' \"é\" ( ) [ ] : :: , ? + - * / % << >> & | \
    ^ ~ ! == < && . -> (char*) (long) (double) (void*) (unsigned char) sizeof abs pow min max sum count size lbound strlen \
    isnan x $rax $xmm1 $ NULL static_cast @ = += ++";

fn text_of(expression: &str) -> String {
    let target = Target::without_memory(&Context::new(&[], &[]), Vec::new(), "");
    let (thread, stack) = (ThreadState::default(), Stack::default());
    let scope = Scope::new(&target, &thread, &stack, 0, Effort::Asked);
    scope.statement(&[expression.to_owned()], 1);
    let _ = (scope.assignment(expression), scope.assignment(&format!("{expression} = {expression}")));
    let _ =
        (scope.describe_type(expression, true), scope.parts_of(expression, 1..3), scope.prepare(expression));
    let _ = (scope.plan_call(expression, 0), scope.shown(scope.evaluate(expression), Some('c')));
    let _ = scope
        .evaluate(expression)
        .map(|value| (scope.statistics(value.clone(), 1, u64::MAX), scope.elements(value, 1, 2)));
    scope.text(scope.evaluate(expression))
}

/// Well-formed, so that the evaluator is reached.
fn expression() -> impl Strategy<Value = String> {
    let leaves =
        ["0", "-1", "127", "2.5", "1e308", "(1l<<63)", "~0ul", "\"text\"", "((int*)8)", "((char*)-1)"];
    prop::sample::select(leaves.to_vec()).prop_map(str::to_owned).prop_recursive(4, 24, 3, |inner| {
        let forms = "A+B A-B A*B A/B A%B A<<B A>>B A==B A@B A[B] A[B:C] A[B:C:A] A[::B] -A *A &A (char)A sizeof(A) abs(A) \
            max(A,B) sum(A) size(A) size(A,B) pow(A,B) strlen(A) trim(A)";
        let form = prop::sample::select(forms.split_whitespace().collect::<Vec<_>>());
        (form, [inner.clone(), inner.clone(), inner])
            .prop_map(|(form, [a, b, c])| format!("({})", form.replace('A', &a).replace('B', &b).replace('C', &c)))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_characters(text in "\\PC{0,24}") {
        prop_assert!((1..2000).contains(&text_of(&text).len()));
    }

    #[test]
    fn any_tokens(words in prop::collection::vec(prop::sample::select(WORDS.split_whitespace().collect::<Vec<_>>()), 0..10)) {
        prop_assert!((1..2000).contains(&text_of(&words.join(" ")).len()));
    }

    #[test]
    fn any_expression(text in expression()) {
        prop_assert!((1..2000).contains(&text_of(&text).len()));
    }
}

#[test]
fn deep_nesting_is_refused() {
    assert_eq!(text_of(&"(".repeat(100_000)), "<the expression is too long>");
    assert_eq!(text_of(&format!("{}1{}", "(".repeat(100), ")".repeat(100))), "1");
}
