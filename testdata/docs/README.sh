at_record_an_agent() {
	mkdir project && cd project
	# python/tests/test_docs.py installs the package and runs the three agents
	# of this section. Here one recorded command stands in for all of that.
	pip() { dsm run -- true; }
}
