# Writes the definition of files.h: cmake -DFILES=A;B -DOUTPUT=FILE.cc -P embed.cmake
set(entries "")
foreach(path ${FILES})
  file(READ ${path} text)
  cmake_path(GET path FILENAME name)
  string(APPEND entries "      {\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"server/dashboard/files.h\"

const std::map<std::string, std::string_view>& epipole::server::GetUiFiles() {
  static const std::map<std::string, std::string_view> files = {
${entries}  };
  return files;
}
")
