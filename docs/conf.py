"""Sphinx configuration. The build imports nothing of the app, and uses no network."""

project = "django-idempotency"
exclude_patterns = ["_build"]
highlight_language = "text"
nitpicky = True
add_module_names = False
toc_object_entries = False

html_title = project
html_show_copyright = False
html_theme_options = {"page_width": "1100px", "sidebar_width": "240px", "body_max_width": "none"}
