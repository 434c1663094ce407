CHECKS += mutants-apply

MUTANTS := $(shell grep -oE '^[a-z][a-z-]+' tests/mutants/list)

.PHONY: mutants mutants-apply

# A mutant counts as caught only by a failed check of `make test-explore`, not by a failed build.
build/mutants/%.txt: tests/mutants/list $(wildcard src/*.h) $(EXPLORER)
	@tests/mutants/apply $* $(@D)/$*/src
	@! $(MAKE) -s test-explore EXPLORE_SOURCE=$(@D)/$*/src EXPLORE_BUILD=$(@D)/$* \
	    EXPLORE_WARNINGS=-w >$(@D)/$*/log 2>&1 || { echo "mutant $* survived" >&2; exit 1; }
	@grep '^FAILED' $(@D)/$*/log >$@ || { cat $(@D)/$*/log >&2; exit 1; }
	@echo "$*: $$(sed 's/^FAILED/caught/' $@)"

mutants: test-explore $(MUTANTS:%=build/mutants/%.txt) ## Plant one-line faults, each of which the explorer must catch; use -j
	@echo "all $(words $(MUTANTS)) mutants were caught"

mutants-apply:
	@for mutant in $(MUTANTS); do tests/mutants/apply $$mutant build/mutants/applied || exit; done
	@echo "all $(words $(MUTANTS)) mutants still apply"
