# Makes the tests wait for the browsers.
.PHONY: browsers

test: browsers

browsers:
	(command -v chromium && command -v firefox-esr) >/dev/null || \
		(apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium firefox-esr fonts-dejavu-core) >/dev/null
