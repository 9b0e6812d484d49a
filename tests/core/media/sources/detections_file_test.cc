#include "core/media/sources/detections_file.h"

#include "core/media/detections/conventions.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"

namespace epipole {
namespace {

class DetectionsFile : public testing::Test {
 protected:
  absl::StatusOr<DetectionsByFrame> ReadDetections(std::string_view text) {
    const std::filesystem::path file = directory_.Write("cam1.txt", text);
    const Camera camera{"cam1", 200, 100};
    ASSIGN_OR_RETURN(const auto contents, epipole::ReadDetections({&file, 1}, {&camera, 1}));
    return contents.front().frames;
  }
  // Reads one file for each of `texts`, and returns the result of the last.
  CameraDetections ReadLastCamera(std::initializer_list<std::string> texts) {
    std::vector<std::filesystem::path> files;
    for (const std::string& text : texts)
      files.push_back(directory_.Write(absl::StrCat("cam", files.size(), ".txt"), text));
    return ValueOrThrow(epipole::ReadDetections(files, std::vector<Camera>(files.size()))).back();
  }
  TempDirectory directory_;
};

TEST_F(DetectionsFile, AcceptsCommonDialects) {
  for (const char* text :
       {"1,-1,10.5,20,30,40,0.9,-1,-1,-1\n3,-1,1,2,3,4,0.25,-1,-1,-1\n",
        "3,7,1,2,3,4,0.25\r\n\r\n1,8,10.5,20,30,40\r\n,,,,,,\r\n",
        "\"1,-1,10.5,20,30,40,0.9\"\r\r\n3,5\" tall,1,2,3,4,0.25\r\r\n",
        "1,-1,10.5,20,30,40,-1\r3,-1,1,2,3,4,.25",
        "\xef\xbb\xbfPeople of camera 1 at two frames a "
        "second\nFrame,ID,Left,Top,Width,Height,Conf\n1, -1, 10.5, 20, "
        "30, 40, 0.9\n3,-1,1,2,3,4,0.25\n",
        "# frame id x y w h conf\n1.0e0  -1 10.5 20 30 40 0.9\n# later\n3 -1 1 2 3 4 2.5e-1\n",
        "frame;id;bb_left;bb_top;bb_width;bb_height;conf\n1;;10,5;20;30;40;0,9\n3;;1;2;3;4;0,25\n",
        "1\t-1\t10,5\t20\t30\t40\t0,9\n3\t-1\t1\t2\t3\t4\t0.25\n",
        "\"1\",\"a\",\"10.5\",\"20\",\"30\",\"40\",\"0.9\"\n\"3\",\"b\",\"1\",\"2\",\"3\",\"4\","
        "\"0.25\"\n"}) {
    const DetectionsByFrame frames = ValueOrThrow(AnnotateStatus(text, ReadDetections(text)));
    ASSERT_EQ(frames.size(), 2) << text;
    EXPECT_EQ(frames.at(0).at(0).box, Box::FromXywh(10.5, 20, 30, 40)) << text;
    EXPECT_EQ(frames.at(0).at(0).score, 0.9) << text;
    EXPECT_EQ(frames.at(2).at(0).score, 0.25) << text;
  }
  EXPECT_TRUE(ValueOrThrow(ReadDetections("")).empty());
}

TEST_F(DetectionsFile, ErrorsNameLineAndCause) {
  const std::string valid_row = "1,-1,10,20,30,40,0.9\n";
  EXPECT_TRUE(IsInvalidArgumentWith(ReadDetections(valid_row + "-1,-1,1,2,3,4\n"),
                                    {"cam1.txt", "line 2", "from 0 or 1"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ReadDetections(valid_row + "1700000000,-1,1,2,3,4\n"),
                                    {"line 2", "20000000"}));
  EXPECT_TRUE(
      IsInvalidArgumentWith(ReadDetections(valid_row + "2,-1,1,2,3\n"), {"line 2", "5 values"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ReadDetections(valid_row + "\n2,-1,1,x,3,4\n"),
                                    {"line 3", "top is not a number"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ReadDetections(valid_row + "2,-1,1,2,3,4,93\n"),
                                    {"line 2", "score 93"}));
  for (const char* header :
       {"a,b,c,d,e,f,g", "time,id,x,y,w,h", "frame,id,cx,cy,area,ratio", "# frame id x y w d"}) {
    EXPECT_TRUE(IsInvalidArgumentWith(ReadDetections(header + ("\n" + valid_row)),
                                      {"line 1", "other columns"}))
        << header;
  }
  EXPECT_TRUE(
      IsInvalidArgumentWith(ReadDetections("1,-1,10,20,30,40,0,0.9\n"), {"every score is 0"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ReadDetections("1,10,20,30,40,0.9\n"),
                                    {"no box is over a pixel tall"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ReadDetections("Moved this camera on Monday.\n"), {"no rows"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ReadDetections({"\xff\xfe"
                                                    "1\0,\0",
                                                    6}),
                                    {"UTF-8"}));
  std::string too_many_rows;
  for (int i = 0; i <= 1500; ++i) too_many_rows += valid_row;
  EXPECT_TRUE(IsInvalidArgumentWith(ReadDetections(too_many_rows), {"line 1501", "over 1500"}));
}

// Returns -1 for a frame that the detector did not process.
std::vector<int> CountDetectionsPerFrame(FrameSource& source) {
  std::vector<int> counts;
  while (const auto image = ValueOrThrow(source.ReadNext())) {
    counts.push_back(image->detections ? static_cast<int>(image->detections->size()) : -1);
  }
  return counts;
}

TEST_F(DetectionsFile, FramesWithoutRowsAreEmptyUnlessSkippedByStride) {
  const auto format_rows = [](std::initializer_list<int> frames) {
    std::string text;
    for (const int frame : frames) absl::StrAppend(&text, frame, ",-1,10,20,30,40\n");
    return text;
  };
  const std::vector<Camera> cameras(2);
  std::vector<std::filesystem::path> files = {directory_.Write("a.txt", format_rows({2, 2})),
                                              directory_.Write("b.txt", format_rows({4}))};
  EXPECT_THAT(CountDetectionsPerFrame(*ValueOrThrow(OpenDetections(files, cameras, 5))[0]),
              testing::ElementsAre(0, 2, 0, 0));
  directory_.Write("b.txt", format_rows({4, 6, 8, 10, 12, 14, 16}));
  std::vector<int> counts =
      CountDetectionsPerFrame(*ValueOrThrow(OpenDetections(files, cameras, 5))[0]);
  counts.resize(5);
  EXPECT_THAT(counts, testing::ElementsAre(-1, 2, -1, 0, -1));

  directory_.Write("a.txt", format_rows({1, 4, 10, 13, 16, 19, 22, 25}));
  directory_.Write("b.txt", format_rows({1, 3, 6, 8, 11, 13, 16, 18}));
  const auto sources = ValueOrThrow(OpenDetections(files, cameras, 5));
  (counts = CountDetectionsPerFrame(*sources[0])).resize(8);
  EXPECT_THAT(counts, testing::ElementsAre(1, -1, -1, 1, -1, -1, 0, -1));
  (counts = CountDetectionsPerFrame(*sources[1])).resize(8);
  EXPECT_THAT(counts, testing::ElementsAre(1, -1, 1, -1, -1, 1, -1, 1));
}

TEST_F(DetectionsFile, ReadsColumnsByName) {
  for (const char* text :
       {"frame,id,x1,y1,x2,y2,score\n2,7,10,20,40,60,0.5",
        "# frame id x0 y0 x1 y1 conf\n2 7 10 20 40 60 0.5", "id,frame,x,y,w,h\n7,2,10,20,30,40,0.5",
        "frame,t,id,x,y,w,h,conf\n2,9,7,10,20,30,40,0.5",
        "frame,id,x,y,w,h,class,conf\n2,7,10,20,30,40,0,0.5",
        "frame,id,cx,cy,bw,bh,score\n2,7,25,40,30,40,0.5",
        "frame,class,x_center,y_center,w,h,conf\n2,0,0.125,0.4,0.15,0.4,0.5",
        "frame,width,height,xmin,ymin,xmax,ymax,score\n2,200,100,10,20,40,60,0.5",
        "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n2,7,10,20,30,40,0.5,3,4,0",
        "frame,x,y,xmin,ymin,xmax,ymax,score\n2,25,40,10,20,40,60,0.5",
        "frame,id,x,y,z,left,top,width,height,score\n2,7,3,4,0,10,20,30,40,0.5",
        "frame,x,y,cx,cy,w,h,score\n2,3,4,25,40,30,40,0.5",
        "frame,x,y,l,t,w,h,score\n2,3,4,10,20,30,40,0.5",
        ("x_min,y_min,x_max,y_max,class_id,confidence,tracker_id,class_name,frame_index\n"
         "10,20,40,60,5,0.5,,Person,2")}) {
    const Detection detection =
        ValueOrThrow(AnnotateStatus(text, ReadDetections(text))).at(1).at(0);
    EXPECT_GT(ComputeIoU(detection.box, Box::FromXywh(10, 20, 30, 40)), 0.9999) << text;
    EXPECT_EQ(detection.score, 0.5) << text;
  }
}

TEST_F(DetectionsFile, RejectsAmbiguousLayoutsByName) {
  for (const char* text : {"0 0.5 0.5 0.1 0.3\n", "0 0.5 0.5 0.1 0.3 0.9\n",
                           "1,0,0.5,0.5,0.1,0.3,0.9\n", "frame,x,y,w,h\n1,0.5,0.5,0.1,0.3\n"}) {
    EXPECT_TRUE(IsInvalidArgumentWith(ReadDetections(text), {"cam1.txt", "YOLO"})) << text;
  }
  EXPECT_TRUE(IsInvalidArgumentWith(ReadDetections("1,-1,90,20,30,40,0,0.9\n1,-1,9,2,3,4,2,0.8\n"),
                                    {"column 7", "class"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ReadDetections("frame,x,y,w,h,class\n1,90,20,30,40,Car\n"),
                                    {"no camera's file has a person", "car"}));
}

TEST_F(DetectionsFile, ConvertsScoresToProbabilities) {
  const auto convert_scores = [&](std::initializer_list<double> scores) {
    std::string text;
    for (const double score : scores) absl::StrAppend(&text, "1,-1,90,20,30,40,", score, "\n");
    const DetectionsByFrame frames = ValueOrThrow(ReadDetections(text));
    std::vector<double> percentages;
    for (const Detection& detection : frames.at(0))
      percentages.push_back(std::round(100 * detection.score));
    return percentages;
  };
  using testing::ElementsAre;
  EXPECT_THAT(convert_scores({0, 0.3, 1, -1}), ElementsAre(0, 30, 100, 90));
  EXPECT_THAT(convert_scores({-0.001, 0.3, 1.0001, -1}), ElementsAre(0, 30, 100, 90));
  EXPECT_THAT(convert_scores({0.5, 35, 93, -1}), ElementsAre(1, 35, 93, 90));
  EXPECT_THAT(convert_scores({-3, -1, 0, 2}), ElementsAre(5, 27, 50, 88));
  EXPECT_THAT(convert_scores({-2, -0.1}), ElementsAre(14, 90));
  EXPECT_THAT(convert_scores({60, 120, 240}), ElementsAre(73, 88, 98));
}

TEST_F(DetectionsFile, KeepsOnlyRowsOfThePersonClass) {
  const auto get_lefts = [&](std::string text, std::initializer_list<const char*> suffixes) {
    for (int left = 100; const char* suffix : suffixes)
      absl::StrAppend(&text, "1,-1,", left++, ",20,30,40,0.9,", suffix, "\n");
    const DetectionsByFrame frames = ValueOrThrow(ReadDetections(text));
    std::vector<double> lefts;
    for (const Detection& detection : frames.at(0)) lefts.push_back(detection.box.top_left.x());
    return lefts;
  };
  using testing::ElementsAre;
  const std::string header = "frame,id,left,top,width,height,score,class\n";
  EXPECT_THAT(get_lefts(header, {"cart", "Person", "pedestrian", ""}), ElementsAre(101, 102, 103));
  EXPECT_THAT(get_lefts(header, {"0.0", "1", "2"}), ElementsAre(100));
  EXPECT_THAT(get_lefts(header, {"3", "1", "-1"}), ElementsAre(101, 102));
  EXPECT_THAT(get_lefts("", {"person", "traffic light"}), ElementsAre(100));
  EXPECT_THAT(get_lefts("", {"1,0.5", "3,1", "1,1"}), ElementsAre(100, 102));
  EXPECT_THAT(get_lefts("", {"0,0,0", "2,0,0", "0,0,0"}), ElementsAre(100, 102));
  // A row index, a world position and a note are not classes.
  EXPECT_THAT(get_lefts("", {"0", "1", "2"}), ElementsAre(100, 101, 102));
  EXPECT_THAT(get_lefts("", {"1,4,0", "1,5,0", "3,4,0"}), ElementsAre(100, 101, 102));
  EXPECT_THAT(get_lefts("", {"left", "right"}), ElementsAre(100, 101));
}

TEST_F(DetectionsFile, InfersClassColumnFromNamesInAnyFile) {
  const std::string row = "1,-1,90,20,30,40,0.9,";
  for (const std::string header : {"frame,id,left,top,width,height,score,type\n",
                                   "frame,id,left,top,width,height,score,Name\n", ""}) {
    const CameraDetections result =
        ReadLastCamera({header + row + "Person", header + row + "cart"});
    EXPECT_TRUE(result.frames.at(0).empty()) << header;
    EXPECT_THAT(result.warnings, testing::ElementsAre(testing::HasSubstr("cart are ignored")));
  }
  EXPECT_TRUE(IsInvalidArgumentWith(ReadDetections(row + "car"), {"has a person", "car"}));
}

TEST_F(DetectionsFile, NumericLabelIsAClassOnlyIfItCannotBeAnId) {
  const auto count_people = [&](const std::string& text) {
    return ReadLastCamera({text}).frames.at(0).size();
  };
  const std::string text = "frame,label,x,y,w,h\n1,0,90,20,30,40\n1,1,50,20,30,40\n";
  EXPECT_EQ(count_people(text), 2);
  EXPECT_EQ(count_people(text + "1,1,10,20,30,40\n"), 1);
  EXPECT_EQ(count_people("frame,label,x,y,w,h,id\n1,0,90,20,30,40,7\n1,1,50,20,30,40,8\n"), 1);
}

TEST_F(DetectionsFile, WarnsOfAssumptions) {
  const auto get_warnings = [&](std::initializer_list<std::string> texts) {
    return ReadLastCamera(texts).warnings;
  };
  using testing::ElementsAre, testing::HasSubstr;
  EXPECT_THAT(get_warnings({"frame,x,y,w,h,class\n1,90,20,30,40,1"}),
              ElementsAre(HasSubstr("only class is 1")));
  EXPECT_THAT(get_warnings({"frame,id,x,y,w,h,p\n1,7,90,20,30,40,0.2"}),
              ElementsAre(HasSubstr("columns are ignored: p;")));
  EXPECT_THAT(get_warnings({"frame,id,x,y,w,h\n1,7,90,20,30,40"}), ElementsAre());
  EXPECT_THAT(get_warnings({"1,7,90,20,30,40,0.9,0,4,0\n1,8,50,20,30,40,0.9,2,4,0"}),
              ElementsAre(HasSubstr("column 8 is ignored")));
  EXPECT_THAT(get_warnings({"0,7,90,20,30,40\n5,7,90,20,30,40", "1,7,90,20,30,40"}),
              ElementsAre(HasSubstr("all count from 0")));
}

TEST_F(DetectionsFile, InfersFirstFrameNumberFromAllFiles) {
  const std::vector<std::filesystem::path> files = {
      directory_.Write("a.txt", "0,-1,90,20,30,40\n9,-1,90,20,30,40\n"),
      directory_.Write("late.txt", "1,-1,90,20,30,40\n9,-1,90,20,30,40\n"),
      directory_.Write("one_based.txt", "1,-1,90,20,30,40\n10,-1,90,20,30,40\n")};
  const auto contents = ValueOrThrow(epipole::ReadDetections(files, std::vector<Camera>(3)));
  using testing::ElementsAre, testing::Key;
  EXPECT_THAT(contents[0].frames, ElementsAre(Key(0), Key(9)));
  EXPECT_THAT(contents[1].frames, ElementsAre(Key(1), Key(9)));
  EXPECT_THAT(contents[2].frames, ElementsAre(Key(0), Key(9)));
  EXPECT_THAT(contents[2].warnings, ElementsAre(testing::HasSubstr("counting from 1")));
}

}  // namespace
}  // namespace epipole
