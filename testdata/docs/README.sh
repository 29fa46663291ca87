at_record_other_agents() {
	mkdir project && cd project
	# python/tests/test_docs.py installs the package and runs the three agents
	# of this section. Here one recorded command stands in for all of that.
	pip() { dsm run -- true; }
}
