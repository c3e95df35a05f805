# Run with -P: writes every file of the folder FOLDER into OUTPUT, as the table of page_files.h.
set(type_css "text/css; charset=utf-8")
set(type_html "text/html; charset=utf-8")
set(type_js "text/javascript; charset=utf-8")
set(type_svg "image/svg+xml")

file(GLOB names RELATIVE ${FOLDER} ${FOLDER}/*)
list(FILTER names INCLUDE REGEX "^[a-z].*\\.(css|html|js|svg)$")
set(table "")
foreach(name IN LISTS names)
    string(REGEX MATCH "[a-z]+$" extension ${name})
    file(SIZE ${FOLDER}/${name} size)
    file(READ ${FOLDER}/${name} hex HEX)
    string(REGEX REPLACE "(..)" "0x\\1," bytes ${hex})
    string(APPEND table
           "    {\"/${name}\", \"${type_${extension}}\", ${size}, (const uint8_t[]){${bytes}}},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"tools/cli/view/page_files.h\"\n\n"
                     "const struct view_file VIEW_FILES[] = {\n${table}    {0},\n};\n")
